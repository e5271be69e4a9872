package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/pflag"

	"github.com/steadywatch/steadywatch/metrics"
)

const (
	exchangeTimeout = 10 * time.Second // to read a request, and to write its answer
	idleTimeout     = 2 * time.Minute  // longer than a usual scrape interval
	maxHeaderBytes  = 16 << 10
	maxScrapes      = 8 // at once; more get a 503
)

// monitored is what a command shows on --listen.
type monitored interface {
	metrics.Source
	Handler() http.Handler
}

// listenFlag is --listen: where a command serves its health checks and metrics.
type listenFlag struct{ address string }

func (f *listenFlag) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.address, "listen", "", "Serve /livez, /readyz, /statusz and /metrics on this `address`, such as :8080")
}

func (f *listenFlag) check() error {
	if f.address == "" {
		return nil
	}
	_, port, err := net.SplitHostPort(f.address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return usagef("--listen %q is not HOST:PORT with a port up to 65535, such as :8080 or 127.0.0.1:8080", f.address)
	}
	return nil
}

// serve serves m and more, under the label watcher=name, until stop is called. It tells
// fail if the server fails before that. Without the flag it does nothing.
func (f *listenFlag) serve(ctx context.Context, log *slog.Logger, name string, m monitored, fail func(error), more ...prometheus.Collector) (stop func(), _ error) {
	if f.address == "" {
		return func() {}, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", f.address)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	log.Info("serving health and metrics", "address", listener.Addr().String())

	server := newMonitorServer(log, name, m, more)
	var wg sync.WaitGroup
	wg.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			fail(fmt.Errorf("--listen: %w", err))
		}
	})
	return func() {
		// No answer is worth a later exit, so there is no Shutdown.
		_ = server.Close()
		wg.Wait()
	}, nil
}

func newMonitorServer(log *slog.Logger, name string, m monitored, more []prometheus.Collector) *http.Server {
	// Anyone who reaches the port can cause these errors, so they are not warnings.
	errorLog := slog.NewLogLogger(log.Handler(), slog.LevelDebug)

	registry := prometheus.NewRegistry()
	registry.MustRegister(
		metrics.NewCollector(name, m),
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	registry.MustRegister(more...)
	mux := http.NewServeMux()
	mux.Handle("/", m.Handler())
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog: errorLog, MaxRequestsInFlight: maxScrapes,
		DisableCompression: true, // A compressor needs far more memory than the answer has bytes.
	}))
	return &http.Server{
		Handler: mux, ErrorLog: errorLog, MaxHeaderBytes: maxHeaderBytes,
		ReadTimeout: exchangeTimeout, WriteTimeout: exchangeTimeout, IdleTimeout: idleTimeout,
	}
}
