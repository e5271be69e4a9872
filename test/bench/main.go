//go:build linux

// Bench measures steadywatch beside client-go's informers and kubectl, each in a
// process of its own, and prints the tables of docs/comparison.md. Run it from
// the test module, on a machine that is doing nothing else.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/test/controlplane"
)

type bench struct {
	dir, kubectl string
	profiles     string
	rounds       int
	idleWindow   time.Duration
	only         *regexp.Regexp
}

func (b *bench) binary(name string) string { return filepath.Join(b.dir, name) }

// entry is one row of the results.
type entry struct {
	label, client string
	plan          plan
}

var (
	usual  = plan{objects: 10_000, churn: 50_000, live: 2_000, relist: true} // in protobuf
	inJSON = plan{objects: 10_000, churn: 15_000, live: 2_000}               // the peers take a millisecond an event

	entries = []entry{
		{"`corev1.Pod`", "pod", usual},
		{"`corev1.Pod`, `KeepObjects`", "pod-kept", usual},
		{"typed informer", "typed-informer", usual},
		{"`json.RawMessage`", "raw", inJSON},
		{"dynamic informer", "dynamic-informer", inJSON},
		{"custom resource, small struct", "widget", inJSON},
		{"dynamic informer, custom resource", "widget-informer", inJSON},
		{"metadata only", "metadata", usual},
		{"metadata informer", "metadata-informer", usual},
		{"`follow -o json`", "follow", inJSON},
		{"`kubectl get -w -o json`", "kubectl", inJSON},
		{"the limit, JSON", "limit-json", inJSON},
		{"the limit, protobuf", "limit-protobuf", inJSON},
		{"`proxy`, JSON", "proxy>raw", inJSON},
		{"`ReverseProxy`, JSON", "reverse-proxy>raw", inJSON},
		{"`proxy`, protobuf", "proxy>pod", inJSON},
		{"`ReverseProxy`, protobuf", "reverse-proxy>pod", inJSON},
		{"`ctrlcache`, `corev1.Pod`", "healed-cache", usual},
		{"stock cache, `corev1.Pod`", "stock-cache", usual},
		{"`ctrlcache`, unstructured custom resource", "healed-cache-widget", inJSON},
		{"stock cache, unstructured custom resource", "stock-cache-widget", inJSON},
		{"`ctrlcache`, metadata only", "healed-cache-metadata", usual},
		{"stock cache, metadata only", "stock-cache-metadata", usual},
	}

	// These take long, and are run once.
	large = map[string]entry{
		"follow-100k": {"`follow -o json`, 100,000 Pods", "follow", plan{objects: 100_000, relist: true}},
		"raw-1m":      {"`json.RawMessage`, 1,000,000 Pods", "raw", plan{objects: 1_000_000, churn: 200_000}},
		"pod-1m":      {"`corev1.Pod`, 1,000,000 Pods", "pod", plan{objects: 1_000_000, churn: 200_000}},
	}
)

func main() {
	log.SetFlags(0)
	var b bench
	flag.IntVar(&b.rounds, "rounds", 3, "report the best of this many")
	flag.StringVar(&b.profiles, "profiles", "", "write a CPU profile of each library client to this `directory`")
	only := flag.String("only", "", "measure only the clients that match this `regexp`; \"real\" and \"idle\" are the runs on a real server")
	chart := flag.String("chart", "", "draw the results to this SVG `file`")
	flag.DurationVar(&b.idleWindow, "idle", 10*time.Minute, "measure the idle server for this long; in ten minutes, each watch is renewed about once")
	plane := flag.Bool("plane", false, "only run a control plane, for the benchmark itself")
	flag.Parse()
	var err error
	if *plane {
		err = servePlane(context.Background())
	} else if b.only, err = regexp.Compile(*only); err == nil {
		err = b.run(context.Background(), *chart)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func (b *bench) run(ctx context.Context, chart string) (err error) {
	if b.dir, err = os.MkdirTemp("", "steadywatch-bench"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.dir)) }()
	if b.kubectl, err = controlplane.Kubectl(ctx); err != nil {
		return err
	}
	const command = "github.com/steadywatch/steadywatch/cmd/steadywatch"
	if output, err := exec.CommandContext(ctx, "go", "build", "-o", b.dir, "./bench/server", "./bench/client", command).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}

	all, err := b.measure()
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stdout, "%d cores of %s, %s; best of %d.\n", runtime.NumCPU(), procField("/proc/cpuinfo", "model name"), runtime.Version(), b.rounds)
	all.print(os.Stdout)
	if chart != "" {
		if err := os.WriteFile(chart, all.chart(), 0o644); err != nil {
			return err
		}
	}
	return b.onRealServer(ctx, os.Stdout)
}

// measure alternates between the clients, so that a machine that changes its pace
// changes it for all.
func (b *bench) measure() (results, error) {
	trials := map[string][]figures{}
	try := func(key, client string, p plan) error {
		if !b.only.MatchString(key) {
			return nil
		}
		f, err := b.replay(client, p)
		if err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		trials[key] = append(trials[key], f)
		return nil
	}
	for round := range b.rounds {
		log.Printf("round %d", round+1)
		for _, e := range entries {
			if err := try(e.client, e.client, e.plan); err != nil {
				return nil, err
			}
			if strings.HasSuffix(e.client, "informer") {
				if err := try(e.client+paged, e.client+paged, plan{objects: e.plan.objects, relist: e.plan.relist}); err != nil {
					return nil, err
				}
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(large)) {
		if err := try(key, large[key].client, large[key].plan); err != nil {
			return nil, err
		}
	}
	return summarize(trials), nil
}
