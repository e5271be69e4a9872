// Client follows a server in one of the ways that are compared, and answers
// [load.Ask]s on standard input. It starts at the first. CPUPROFILE may name a file for a profile.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"runtime/pprof"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/steadywatch/steadywatch/ctrlcache"
	"github.com/steadywatch/steadywatch/test/bench/load"
)

// A way follows the server until it fails.
type way func(context.Context, *rest.Config, *meter) error

var ways = map[string]way{
	"pod":               followPods(false),
	"pod-kept":          followPods(true),
	"raw":               followRaw,
	"widget":            followWidgets,
	"metadata":          followMetadata,
	"typed-informer":    typedInformer,
	"dynamic-informer":  dynamicInformer(pods),
	"widget-informer":   dynamicInformer(widgets),
	"metadata-informer": metadataInformer,
	"limit-json":        discard("application/json"),
	"limit-protobuf":    discard("application/vnd.kubernetes.protobuf"),
	"reverse-proxy":     reverseProxy,

	"stock-cache":           cachePods(cache.New),
	"healed-cache":          cachePods(ctrlcache.New),
	"stock-cache-widget":    cacheWidgets(cache.New),
	"healed-cache-widget":   cacheWidgets(ctrlcache.New),
	"stock-cache-metadata":  cacheMetadata(cache.New),
	"healed-cache-metadata": cacheMetadata(ctrlcache.New),
}

func main() {
	kubeconfig := flag.String("kubeconfig", "", "where the server is")
	flag.Parse()
	if err := run(*kubeconfig, flag.Arg(0), os.Getenv("CPUPROFILE")); err != nil {
		log.Fatal(err)
	}
}

func run(kubeconfig, name, profile string) error {
	follow := ways[name]
	if follow == nil || kubeconfig == "" {
		return fmt.Errorf("want -kubeconfig and a way to follow, not %q", name)
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	config.QPS = -1
	if profile != "" {
		file, err := os.Create(profile)
		if err != nil {
			return err
		}
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	m := &meter{reached: make(chan struct{}, 1)}
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for started := false; in.More(); {
		var ask load.Ask
		if err := in.Decode(&ask); err != nil {
			return err
		}
		if !started && !ask.Heap {
			started = true
			go func() { log.Fatal(follow(context.Background(), config, m)) }()
		}
		if err := out.Encode(m.answer(ask)); err != nil {
			return err
		}
	}
	return nil
}

// meter is every client's handler.
type meter struct {
	mu      sync.Mutex
	totals  load.Totals
	lists   int
	want    load.Ask
	times   []int64
	reached chan struct{}
}

func (m *meter) saw(name, version string, bodyIsRight bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.times) < cap(m.times) {
		m.times = append(m.times, time.Now().UnixNano())
	}
	m.totals.Add(name, version, bodyIsRight)
	m.check()
}

func (m *meter) listed() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lists++
	m.check()
}

func (m *meter) check() {
	if m.want.Events >= 0 && m.totals.Events >= m.want.Events && m.lists >= m.want.Lists {
		m.want.Events = -1
		select {
		case m.reached <- struct{}{}:
		default:
		}
	}
}

func (m *meter) answer(ask load.Ask) load.Answer {
	m.mu.Lock()
	select {
	case <-m.reached:
	default:
	}
	if m.want = ask; ask.Times > 0 {
		m.times = make([]int64, 0, ask.Times)
	}
	m.check()
	m.mu.Unlock()
	<-m.reached

	if ask.Heap {
		runtime.GC()
		runtime.GC() // The first only ages what pools hold.
	}
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	m.mu.Lock()
	defer m.mu.Unlock()
	a := load.Answer{Totals: m.totals, Allocations: stats.Mallocs, Heap: stats.HeapAlloc}
	if ask.Heap && ask.Times == 0 {
		a.Times, m.times = m.times, nil
	}
	return a
}
