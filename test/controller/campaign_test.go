package controller

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadywatch/steadywatch/ctrlcache"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

var (
	campaignFor = flag.Duration("for", 0, "let the campaign go on for this long, with every fault; by default it has a few rounds")
	seed        = flag.Uint64("seed", 0, "repeat the campaign's writes and faults")
)

// A hit is a fault that must fire in its round.
type hit struct {
	fault faults.Fault
	rules []faults.Rule
}

func hits(fault faults.Fault, rules ...faults.Rule) hit { return hit{fault, rules} }

// The second kind shows no error, so it takes seconds to find.
var (
	loudFaults = []hit{
		hits(faults.Refuse()),
		hits(faults.Reset()),
		hits(faults.ResetStream()),
		hits(faults.CleanClose()),
		hits(faults.Cut(300)),
		hits(faults.Truncate(300)),
		hits(faults.Garbage()),
		hits(faults.RepeatEvents()),
		hits(faults.SplitChunks(7)),
		hits(faults.ErrorEvent(http.StatusInternalServerError)),
		hits(faults.ExpiredEvent()),
		hits(faults.ExpiredStatus()),
		hits(faults.EmptyBody(), faults.Interrupt()),
		hits(faults.NotFound(), faults.Interrupt()),
		hits(faults.Throttle(time.Second), faults.Interrupt()),
		hits(faults.Status(http.StatusForbidden), faults.Interrupt()),
		hits(faults.Status(http.StatusServiceUnavailable), faults.Interrupt()),
	}
	silentFaults = []hit{
		hits(faults.DropEvents()),
		hits(faults.Mute()),
		hits(faults.DeadConnection()),
		hits(faults.FrozenBackend()),
		hits(faults.Stall(), faults.Watches()),
		hits(faults.StallAfter(10), faults.Watches()),
		hits(faults.NoHeaders(), faults.Watches(), faults.Interrupt()),
	}
)

// A view is one form of one kind, in both caches.
type view struct {
	list    client.ObjectList
	handler *mirror // of ours
}

// TestCampaign runs ours behind faults, beside the stock cache without any. After each round both
// must hold the same objects and indexes, and our handlers must know just those.
func TestCampaign(t *testing.T) {
	f := newFixture(t)
	if *seed == 0 {
		*seed = rand.Uint64()
	}
	t.Log("-seed", *seed)
	random := rand.New(rand.NewPCG(*seed, 0))
	f.install()
	proxy := rig.NewProxy(t, plane.Config(), faults.Options{})
	other := plane.Namespace(t)
	opts := cache.Options{Scheme: f.scheme, DefaultNamespaces: map[string]cache.Config{f.namespace: {}, other: {}}}
	stock := testkit.Value(cache.New(plane.Config(), opts))
	ours := testkit.Value(ctrlcache.Options{MaxSilence: 4 * time.Second, AuditEvery: 10 * time.Second}.New(proxy.Config(), opts))

	var views []view
	add := func(obj client.Object, list client.ObjectList) {
		for _, c := range []cache.Cache{stock, ours} {
			rig.Must(t, c.IndexField(t.Context(), obj, "color", colorOf))
		}
		views = append(views, view{list, newMirror(t, ours, obj)})
	}
	add(new(corev1.ConfigMap), new(corev1.ConfigMapList))
	for _, f.form = range forms {
		add(f.newObject(), f.newList())
	}
	run(t, stock.Start)
	run(t, ours.Start)
	w := &writer{random: random, exists: map[[2]int]bool{}}
	for _, kind := range []rig.Kind{rig.ConfigMaps, rig.Custom(f.crd)} {
		for _, namespace := range []string{f.namespace, other} {
			w.targets = append(w.targets, rig.NewWriter(plane, rig.Target{Kind: kind, Namespace: namespace}))
		}
	}
	settle := func() {
		t.Helper()
		w.mark(t)
		rig.Await(t, func() error {
			for _, v := range views {
				if err := v.compare(t.Context(), stock, ours, w.marks); err != nil {
					return err
				}
			}
			return f.probe(ctrlcache.Ready(ours))
		})
	}
	settle()

	table, rounds, fired := loudFaults, 0, 0
	if *campaignFor > 0 {
		table = slices.Concat(loudFaults, silentFaults)
	}
	for began := time.Now(); rounds < 2 || time.Since(began) < *campaignFor; rounds++ {
		first, second := table[random.IntN(len(table))], table[random.IntN(len(table))]
		t.Log("round", rounds, first.fault, second.fault)
		injected := proxy.Inject(first.fault, first.rules...)
		w.write(t, 15)
		proxy.AwaitFired(injected, 1)
		overlapping := proxy.Inject(second.fault, second.rules...) // The first may hide it.
		w.write(t, 15)
		injected.Lift()
		w.write(t, 5)
		overlapping.Lift()
		fired += injected.Fired() + overlapping.Fired()
		settle()
	}
	t.Logf("%d rounds, in which faults fired %d times", rounds, fired)
}

// compare also requires the last marks, so that two caches which both lag do not pass.
func (v view) compare(ctx context.Context, stock, ours cache.Cache, marks int) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for _, opts := range [][]client.ListOption{{client.MatchingFields{"color": "red"}}, nil} {
		want, stockErr := v.read(ctx, stock, opts)
		got, err := v.read(ctx, ours, opts)
		if err := errors.Join(stockErr, err); err != nil {
			return err
		}
		if diff := cmp.Diff(want, got); diff != "" {
			return fmt.Errorf("%T %v (-stock +ours):\n%s", v.list, opts, diff)
		}
		if opts != nil {
			continue
		}
		versions, marked := map[string]string{}, 0
		for name, obj := range want {
			if versions[name] = obj.GetResourceVersion(); obj.GetLabels()["mark"] == strconv.Itoa(marks) {
				marked++
			}
		}
		if marked != 2 {
			return fmt.Errorf("%T lacks the last write in a namespace", v.list)
		}
		if diff := cmp.Diff(versions, v.handler.contents()); diff != "" {
			return fmt.Errorf("%T (-stock +our handler):\n%s", v.list, diff)
		}
	}
	return nil
}

func (v view) read(ctx context.Context, from cache.Cache, opts []client.ListOption) (map[string]client.Object, error) {
	list, objects := v.list.DeepCopyObject().(client.ObjectList), map[string]client.Object{}
	if err := from.List(ctx, list, opts...); err != nil {
		return nil, err
	}
	return objects, meta.EachListItem(list, func(obj runtime.Object) error {
		objects[obj.(metav1.Object).GetName()] = obj.(client.Object)
		return nil
	})
}

// writer creates, changes and deletes a few names at random. No name is in two namespaces.
type writer struct {
	random  *rand.Rand
	targets []*rig.Writer
	exists  map[[2]int]bool // by target and number
	writes  int
	marks   int
}

func (w *writer) put(t *testing.T, target, number int, labels map[string]any) {
	t.Helper()
	name := fmt.Sprintf("o-%d-%d", target, number)
	if key := [2]int{target, number}; !w.exists[key] {
		w.exists[key] = true
		rig.Must(t, w.targets[target].Create(t.Context(), name, nil))
	}
	rig.Must(t, w.targets[target].Patch(t.Context(), name, map[string]any{"metadata": map[string]any{"labels": labels}}))
}

func (w *writer) write(t *testing.T, count int) {
	t.Helper()
	for range count {
		w.writes++
		target, number := w.random.IntN(len(w.targets)), 1+w.random.IntN(8)
		if key := [2]int{target, number}; w.exists[key] && w.random.IntN(3) == 0 {
			delete(w.exists, key)
			rig.Must(t, w.targets[target].Delete(t.Context(), fmt.Sprintf("o-%d-%d", target, number)))
			continue
		}
		w.put(t, target, number, map[string]any{"color": []string{"red", "blue"}[w.random.IntN(2)], "write": strconv.Itoa(w.writes)})
	}
}

// mark makes a round's last write to each target.
func (w *writer) mark(t *testing.T) {
	t.Helper()
	w.marks++
	for target := range w.targets {
		w.put(t, target, 0, map[string]any{"mark": strconv.Itoa(w.marks)})
	}
}

// A server that starts has neither its roles nor its CRDs at first.
func TestRestartsDeleteNothing(t *testing.T) {
	if *campaignFor == 0 {
		t.Skip("make soak-ctrlcache runs it")
	}
	f := newFixture(t)
	own := controlplane.New(t, controlplane.Options{})
	own.InstallCRD(t, f.crd)
	user, writer := own.User(t), rig.NewWriter(own, rig.Target{Kind: rig.Custom(f.crd), Namespace: "default"})
	user.Grant(t, "", f.crd.Resource().GroupResource(), "list", "watch")
	c, logged, _ := f.startAlone(user.Config(t), cache.Options{})
	handler := newMirror(t, c, f.newObject())
	var names []string
	for n := range 10 {
		names = append(names, fmt.Sprint("w-", n))
		rig.Must(t, writer.Create(t.Context(), names[n], nil))
		handler.await(names...)
		rig.Must(t, own.RestartAPIServer(t.Context()))
	}
	f.awaitState(c, ctrlcache.Watching)
	testkit.Equal(t, logged.Lines("kind is absent"), nil)
}
