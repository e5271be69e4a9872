package soak

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	ossignal "os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/filestore"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/metrics"
)

// ordersVariable turns the test binary into a program that uses the library. In a
// process of its own it can be killed, and measured apart from the harness. It
// prints and serves what follow does, so that one reader does for both.
const ordersVariable = "STEADYWATCH_SOAK_ORDERS"

type orders struct {
	Program           program
	Resources         []string
	Namespace         string
	Store, Keep, When bool
	Silence, Audit    time.Duration
}

// line is an event as follow -o json prints it.
type line[T any] struct {
	Type      check.Type `json:"type"`
	ID        string     `json:"id"`
	Resource  string     `json:"resource"`
	Initial   bool       `json:"initial"`
	Inferred  bool       `json:"inferred"`
	AlertKey  string     `json:"alertKey"`
	Error     string     `json:"error"`
	Object    *T         `json:"object"`
	OldObject *T         `json:"oldObject"`
}

func runLibrary(encoded string) error {
	var o orders
	if err := json.Unmarshal([]byte(encoded), &o); err != nil {
		return err
	}
	switch o.Program {
	case typedLibrary:
		return watchAs[corev1.ConfigMap](o)
	case metadataLibrary:
		return watchAs[metav1.PartialObjectMetadata](o)
	default:
		return watchAs[unstructured.Unstructured](o)
	}
}

type object[T any] interface {
	*T
	metav1.Object
}

func watchAs[T any, P object[T]](o orders) error {
	signals := make(chan os.Signal, 1)
	ossignal.Notify(signals, syscall.SIGTERM, syscall.SIGHUP)
	opts := steadywatch.Options[T]{
		Resources: o.Resources, Namespaces: []string{o.Namespace}, LabelSelector: selector,
		KeepObjects: o.Keep, MaxSilence: o.Silence, AuditEvery: o.Audit,
		Logger: slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}
	if o.When {
		opts.When = func(object *T) bool { return isReady(P(object)) }
	}
	if o.Store {
		store, err := filestore.Open("state")
		if err != nil {
			return err
		}
		defer store.Close()
		opts.Store = store
	}
	cfg, err := clientcmd.BuildConfigFromFlags("", "kubeconfig")
	if err != nil {
		return err
	}
	w, err := steadywatch.New(cfg, opts)
	if err != nil {
		return err
	}
	if err := serve(w, opts.Logger); err != nil {
		return err
	}

	for {
		ctx, cancel := context.WithCancel(context.Background())
		ended := make(chan error)
		go func() { ended <- w.Run(ctx, printEvent[T]) }()
		select {
		case err := <-ended:
			cancel()
			return errors.Join(errors.New("the watcher ended by itself"), err)
		case signal := <-signals:
			cancel()
			if err := <-ended; !errors.Is(err, context.Canceled) {
				return errors.Join(errors.New("the watcher did not stop cleanly"), err)
			}
			if signal == syscall.SIGTERM {
				return nil
			}
		}
	}
}

func printEvent[T any](_ context.Context, e steadywatch.Event[T]) error {
	if e.Attempt == 1 && strings.HasSuffix(e.ResourceVersion, "00") {
		return errors.New("the handler fails now and then")
	}
	l := line[T]{
		Type: check.Type(e.Type), ID: e.ID, Resource: e.Resource.GroupResource().String(),
		Initial: e.Initial, Inferred: e.Inferred, Object: e.Object, OldObject: e.Old,
	}
	if e.Err != nil {
		l.Error = e.Err.Error()
	}
	return json.NewEncoder(os.Stdout).Encode(l)
}

// serve serves until the process ends.
func serve[T any](w *steadywatch.Watcher[T], log *slog.Logger) error {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	prometheus.MustRegister(metrics.NewCollector("soak", w))
	mux := http.NewServeMux()
	mux.Handle("/", w.Handler())
	mux.Handle("/metrics", promhttp.Handler())
	mux.HandleFunc("/objects", func(to http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(to).Encode(w.List()) })
	mux.HandleFunc("/leak/{what}", leak)
	go func() { _ = http.Serve(listener, mux) }() // The harness notices if nothing answers.
	log.Info("serving health and metrics", "address", listener.Addr().String())
	return nil
}
