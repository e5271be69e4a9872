package faults_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	apidiscovery "k8s.io/api/apidiscovery/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	restwatch "k8s.io/client-go/rest/watch"
)

var codecs = func() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		panic(err)
	}
	return serializer.NewCodecFactory(scheme).WithoutConversion()
}()

// server is an API server in memory, written with apimachinery's own encoders.
// ConfigMap n was created at version n, and every resource lists them all.
type server struct {
	mu      sync.Mutex
	objects []corev1.ConfigMap
	changed chan struct{}
}

func newServer() *server {
	s := &server{changed: make(chan struct{})}
	s.create()
	s.create()
	return s
}

func (s *server) config() *rest.Config {
	return &rest.Config{Host: "https://server.invalid", Transport: s}
}

func (s *server) create() {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := strconv.Itoa(len(s.objects) + 1)
	s.objects = append(s.objects, corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "c" + n, ResourceVersion: n},
		Data:       map[string]string{"greeting": "héllo 世界"},
	})
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *server) state() ([]corev1.ConfigMap, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.objects, s.changed
}

func (s *server) RoundTrip(r *http.Request) (*http.Response, error) {
	mediaType, _, _ := strings.Cut(r.Header.Get("Accept"), ",")
	info, ok := runtime.SerializerInfoForMediaType(codecs.SupportedMediaTypes(), mediaType)
	if !ok {
		info, _ = runtime.SerializerInfoForMediaType(codecs.SupportedMediaTypes(), runtime.ContentTypeJSON)
	}
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {info.MediaType}}}
	var body []byte
	var err error
	switch document := discoveryDocument(r); {
	case document != nil:
		body, err = json.Marshal(document)
	case r.URL.Query().Has("watch"):
		reader, writer := io.Pipe()
		go func() { writer.CloseWithError(s.watch(r, info, writer)) }()
		response.Body = reader
		return response, nil
	default:
		objects, _ := s.state()
		list := &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(len(objects))}, Items: objects}
		body, err = runtime.Encode(codecs.EncoderForVersion(info.Serializer, corev1.SchemeGroupVersion), list)
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, err
}

func (s *server) watch(r *http.Request, info runtime.SerializerInfo, w io.Writer) error {
	query := r.URL.Query()
	seconds, _ := strconv.Atoi(query.Get("timeoutSeconds"))
	ctx, cancel := context.WithTimeout(r.Context(), time.Duration(seconds)*time.Second)
	defer cancel()
	encoder := restwatch.NewEncoder(
		streaming.NewEncoder(info.StreamSerializer.NewFrameWriter(w), info.StreamSerializer),
		codecs.EncoderForVersion(info.Serializer, corev1.SchemeGroupVersion))
	sent, _ := strconv.Atoi(query.Get("resourceVersion"))
	for initial := query.Has("sendInitialEvents"); ; initial = false {
		objects, changed := s.state()
		for ; sent < len(objects); sent++ {
			if err := encoder.Encode(&watch.Event{Type: watch.Added, Object: objects[sent].DeepCopy()}); err != nil {
				return err
			}
		}
		if initial {
			end := metav1.ObjectMeta{ResourceVersion: strconv.Itoa(sent), Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"}}
			if err := encoder.Encode(&watch.Event{Type: watch.Bookmark, Object: &corev1.ConfigMap{ObjectMeta: end}}); err != nil {
				return err
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return r.Context().Err()
		}
	}
}

// discoveryDocument describes widgets and gadgets in example.com, and things in example.org.
func discoveryDocument(r *http.Request) runtime.Object {
	groups := metav1.APIGroupList{TypeMeta: metav1.TypeMeta{Kind: "APIGroupList"}}
	aggregated := apidiscovery.APIGroupDiscoveryList{TypeMeta: metav1.TypeMeta{Kind: "APIGroupDiscoveryList"}}
	for _, names := range [][]string{{"example.com", "widgets", "gadgets"}, {"example.org", "things"}} {
		resources := metav1.APIResourceList{TypeMeta: metav1.TypeMeta{Kind: "APIResourceList"}}
		version := apidiscovery.APIVersionDiscovery{Version: "v1"}
		for _, name := range names[1:] {
			resources.APIResources = append(resources.APIResources, metav1.APIResource{Name: name})
			version.Resources = append(version.Resources, apidiscovery.APIResourceDiscovery{Resource: name})
		}
		if r.URL.Path == "/apis/"+names[0]+"/v1" {
			return &resources
		}
		groups.Groups = append(groups.Groups, metav1.APIGroup{Name: names[0]})
		aggregated.Items = append(aggregated.Items, apidiscovery.APIGroupDiscovery{
			ObjectMeta: metav1.ObjectMeta{Name: names[0]}, Versions: []apidiscovery.APIVersionDiscovery{version},
		})
	}
	switch {
	case r.URL.Path != "/apis":
		return nil
	case strings.Contains(r.Header.Get("Accept"), "as=APIGroupDiscoveryList"):
		return &aggregated
	}
	return &groups
}
