package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/steadywatch/steadywatch/internal/support/localtls"
	"github.com/steadywatch/steadywatch/test/bench/load"
)

var (
	pods    = corev1.SchemeGroupVersion.WithResource("pods")
	widgets = schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}
)

// inform runs an informer that has no index and no resync.
func inform[T metav1.Object](ctx context.Context, informer cache.SharedIndexInformer, m *meter, right func(T) bool) error {
	if err := handle(ctx, informer, m, right); err != nil {
		return err
	}
	informer.RunWithContext(ctx)
	return ctx.Err()
}

// handle adds the handler. To that, a list ends with the last update that changes nothing.
func handle[T metav1.Object](ctx context.Context, informer crcache.Informer, m *meter, right func(T) bool) error {
	var objects, unchanged int
	saw := func(o T) { m.saw(o.GetName(), o.GetResourceVersion(), right(o)) }
	registration, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(o any) { objects++; saw(o.(T)) },
		UpdateFunc: func(old, o any) {
			if old.(T).GetResourceVersion() != o.(T).GetResourceVersion() {
				saw(o.(T))
			} else if unchanged++; unchanged%objects == 0 {
				m.listed()
			}
		},
	})
	if err != nil {
		return err
	}
	go func() {
		if cache.WaitFor(ctx, "", registration.HasSyncedChecker()) {
			m.listed()
		}
	}()
	return nil
}

func podIsRight(p *corev1.Pod) bool                        { return load.IsPodIP(p.Status.PodIP) }
func metadataIsRight(o *metav1.PartialObjectMetadata) bool { return hasLabel(o) }

func unstructuredIsRight(u *unstructured.Unstructured) bool {
	ip, _, _ := unstructured.NestedString(u.Object, "status", "podIP")
	return load.IsPodIP(ip)
}

func typedInformer(ctx context.Context, config *rest.Config, m *meter) error {
	config.ContentType = runtime.ContentTypeProtobuf
	informer := coreinformers.NewPodInformer(kubernetes.NewForConfigOrDie(config), "", 0, nil)
	return inform(ctx, informer, m, podIsRight)
}

func dynamicInformer(resource schema.GroupVersionResource) way {
	return func(ctx context.Context, config *rest.Config, m *meter) error {
		informer := dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(config), resource, "", 0, nil, nil)
		return inform(ctx, informer.Informer(), m, unstructuredIsRight)
	}
}

func metadataInformer(ctx context.Context, config *rest.Config, m *meter) error {
	informer := metadatainformer.NewFilteredMetadataInformer(metadata.NewForConfigOrDie(config), pods, "", 0, nil, nil)
	return inform(ctx, informer.Informer(), m, metadataIsRight)
}

// discard is the limit: it reads a watch, and finds only where each frame ends.
func discard(accept string) way {
	return func(ctx context.Context, config *rest.Config, m *meter) error {
		client, err := rest.HTTPClientFor(config)
		if err != nil {
			return err
		}
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, config.Host+"/api/v1/pods?watch=true", nil)
		if err != nil {
			return err
		}
		request.Header.Set("Accept", accept)
		resp, err := client.Do(request)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		m.listed()
		for in, protobuf := bufio.NewReaderSize(resp.Body, 64<<10), strings.Contains(accept, "protobuf"); ; m.saw("", "", true) {
			if err := skipFrame(in, protobuf); err != nil {
				return err
			}
		}
	}
}

func skipFrame(in *bufio.Reader, protobuf bool) error {
	if !protobuf {
		_, err := in.ReadSlice('\n')
		return err
	}
	length, err := in.Peek(4)
	if err == nil {
		_, err = in.Discard(4 + int(binary.BigEndian.Uint32(length)))
	}
	return err
}

// reverseProxy is the plainest proxy there is. It writes its kubeconfig to the
// file that PROXY_KUBECONFIG names.
func reverseProxy(ctx context.Context, config *rest.Config, _ *meter) error {
	transport, transportErr := rest.TransportFor(config)
	upstream, urlErr := url.Parse(config.Host)
	if err := errors.Join(transportErr, urlErr); err != nil {
		return err
	}
	server := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(upstream) }, Transport: transport, ErrorLog: log.New(io.Discard, "", 0),
	})
	server.EnableHTTP2 = true
	server.StartTLS()
	kubeconfig, err := localtls.Kubeconfig(&rest.Config{Host: server.URL, BearerToken: "any", TLSClientConfig: rest.TLSClientConfig{
		CAData: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
	}}, localtls.Context{})
	if err := errors.Join(err, localtls.WriteSecret(os.Getenv("PROXY_KUBECONFIG"), kubeconfig)); err != nil {
		return err
	}
	<-ctx.Done()
	return ctx.Err()
}
