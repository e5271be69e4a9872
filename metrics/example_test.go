package metrics_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/metrics"
)

// Serve metrics beside the health checks. The watcher has not been run, so its
// stream is not live.
func ExampleNewCollector() {
	w, err := steadywatch.New(&rest.Config{Host: "https://cluster.example"}, steadywatch.Options[json.RawMessage]{
		Resources: []string{"pods"},
	})
	if err != nil {
		log.Fatal(err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector("billing", w))

	mux := http.NewServeMux()
	mux.Handle("/", w.Handler())
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	scrape := httptest.NewRecorder()
	mux.ServeHTTP(scrape, httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, "steadywatch_streams") {
			fmt.Print(line)
		}
	}
	// Output:
	// steadywatch_streams{live="false",resource="pods",watcher="billing"} 1
	// steadywatch_streams{live="true",resource="pods",watcher="billing"} 0
}
