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
	"path"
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
	features     bool
	idleWindow   time.Duration
	seed         uint64
	server       *process // replays a history to each client in turn
	only         *regexp.Regexp
}

func (b *bench) binary(name string) string { return filepath.Join(b.dir, name) }

// entry is one row of the results.
type entry struct {
	label, client string
	plan          plan
}

var (
	usual  = plan{resource: "pods", objects: 10_000, churn: 50_000, live: 2_000, relist: true} // in protobuf
	inJSON = plan{resource: "pods", objects: 10_000, churn: 15_000, live: 2_000}               // the peers take a millisecond an event
	custom = plan{resource: "widgets", objects: 10_000, churn: 15_000, live: 2_000}

	entries = []entry{
		{"`corev1.Pod`", "pod", usual},
		{"`corev1.Pod`, `KeepObjects`", "pod-kept", usual},
		{"typed informer", "typed-informer", usual},
		{"`json.RawMessage`", "raw", inJSON},
		{"dynamic informer", "dynamic-informer", inJSON},
		{"custom resource, small struct", "widget", custom},
		{"dynamic informer, custom resource", "widget-informer", custom},
		{"metadata only", "metadata", usual},
		{"metadata informer", "metadata-informer", usual},
		{"`follow -o json`", "json", inJSON},
		{"`kubectl get -w -o json`", "kubectl-json", inJSON},
		{"the limit, JSON", "limit-json", inJSON},
		{"the limit, protobuf", "limit-protobuf", inJSON},
		{"`proxy`, JSON", "proxy>raw", inJSON},
		{"`ReverseProxy`, JSON", "reverse-proxy>raw", inJSON},
		{"`proxy`, protobuf", "proxy>pod", inJSON},
		{"`ReverseProxy`, protobuf", "reverse-proxy>pod", inJSON},
		{"`ctrlcache`, `corev1.Pod`", "healed-cache", usual},
		{"stock cache, `corev1.Pod`", "stock-cache", usual},
		{"`ctrlcache`, unstructured custom resource", "healed-cache-widget", custom},
		{"stock cache, unstructured custom resource", "stock-cache-widget", custom},
		{"`ctrlcache`, metadata only", "healed-cache-metadata", usual},
		{"stock cache, metadata only", "stock-cache-metadata", usual},
	}

	// These take long, and are run once.
	large = map[string]entry{
		"follow-100k": {"`follow -o json`, 100,000 Pods", "json", plan{resource: "pods", objects: 100_000, relist: true}},
		"raw-1m":      {"`json.RawMessage`, 1,000,000 Pods", "raw", plan{resource: "pods", objects: 1_000_000, churn: 200_000}},
		"pod-1m":      {"`corev1.Pod`, 1,000,000 Pods", "pod", plan{resource: "pods", objects: 1_000_000, churn: 200_000}},
	}
)

func main() {
	log.SetFlags(0)
	var b bench
	flag.IntVar(&b.rounds, "rounds", 5, "report the median and the range of this many")
	flag.Uint64Var(&b.seed, "seed", 0, "make the objects from this `number`")
	flag.StringVar(&b.profiles, "profiles", "", "write a CPU profile of each client of ours to this `directory`")
	only := flag.String("only", "", "measure only the clients that match this `regexp`; \"real\" and \"idle\" are the runs on a real server")
	flag.BoolVar(&b.features, "features", false, "rank the features of the command; -only then matches INPUT/FEATURE, such as pods/name.when")
	chart := flag.String("chart", "", "draw the results to this SVG `file`, unless -only leaves some out")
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
	command := "github.com/steadywatch/steadywatch/cmd/steadywatch"
	if b.profiles != "" {
		command = "./bench/profiled"
	}
	if output, err := exec.CommandContext(ctx, "go", "build", "-o", b.dir, "./bench/server", "./bench/client", "./bench/limit", command).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}

	if err := os.Rename(b.binary(path.Base(command)), b.binary("steadywatch")); err != nil {
		return err
	}
	if b.server, err = start(nil, b.binary("server"), fmt.Sprint("-seed=", b.seed)); err != nil {
		return err
	}
	defer b.server.stop(time.Second)

	fmt.Fprintf(os.Stdout, "%d cores of %s, %s; the median of %d rounds, and their range.\n", runtime.NumCPU(), procField("/proc/cpuinfo", "model name"), runtime.Version(), b.rounds)
	if b.features {
		return b.rankFeatures(os.Stdout)
	}
	all, err := b.measure()
	if err != nil {
		return err
	}
	all.print(os.Stdout)
	if chart != "" && b.only.String() == "" {
		if err := os.WriteFile(chart, all.chart(), 0o644); err != nil {
			return err
		}
	}
	return b.onRealServer(ctx, os.Stdout)
}

// measure alternates between the clients, so that a machine that changes its pace
// changes it for all.
func (b *bench) measure() (results, error) {
	all := results{}
	try := func(key, client string, p plan) error {
		if !b.only.MatchString(key) {
			return nil
		}
		f, err := b.replay(client, p)
		if err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		all.add(key, f)
		return nil
	}
	for round := range b.rounds {
		log.Printf("round %d", round+1)
		for _, e := range entries {
			if err := try(e.client, e.client, e.plan); err != nil {
				return nil, err
			}
			if strings.HasSuffix(e.client, "informer") {
				if err := try(e.client+paged, e.client+paged, plan{resource: e.plan.resource, objects: e.plan.objects, relist: e.plan.relist}); err != nil {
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
	all.takeCheaperLists()
	return all, nil
}
