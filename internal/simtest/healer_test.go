package simtest_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"pgregory.net/rapid"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// A healed is a client of Pods behind a Healer. It uses client-go's decoders, and
// has no retries of its own.
type healed struct {
	t      tb
	healer *steadywatch.Healer
	list   func(metav1.ListOptions) (runtime.Object, error)
	open   func(metav1.ListOptions) (watch.Interface, error)
	seen   testkit.List[string]
	read   int
	last   testkit.List[string] // versions
}

const largeMemory = 64 << 20

func heal(c *cluster, form string, opts steadywatch.HealOptions, wrappers ...transport.WrapperFunc) *healed {
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	healer, err := steadywatch.NewHealer(c.config, opts)
	holds(c.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	c.t.Cleanup(func() { cancel(); holds(c.t, healer.Close()) })

	h, config := &healed{t: c.t, healer: healer}, healer.Config()
	config.Wrap(transport.Wrappers(wrappers...))
	if form == "metadata" {
		pods := metadata.NewForConfigOrDie(config).Resource(simapi.Pods.GVR())
		h.list = func(o metav1.ListOptions) (runtime.Object, error) { return pods.List(ctx, o) }
		h.open = func(o metav1.ListOptions) (watch.Interface, error) { return pods.Watch(ctx, o) }
		return h
	}
	scheme := runtime.NewScheme()
	holds(c.t, corev1.AddToScheme(scheme))
	config.APIPath, config.GroupVersion, config.ContentType = "/api", &corev1.SchemeGroupVersion, form
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	holds(c.t, err)
	get := func(o metav1.ListOptions) *rest.Request {
		return client.Get().Resource("pods").VersionedParams(&o, runtime.NewParameterCodec(scheme)).MaxRetries(0)
	}
	h.list = func(o metav1.ListOptions) (runtime.Object, error) { return get(o).Do(ctx).Get() }
	h.open = func(o metav1.ListOptions) (watch.Interface, error) { o.Watch = true; return get(o).Watch(ctx) }
	return h
}

func eachForm(t *testing.T, opts steadywatch.HealOptions, test func(tb, *cluster, *healed)) {
	t.Helper()
	for name, form := range map[string]string{"json": runtime.ContentTypeJSON, "protobuf": runtime.ContentTypeProtobuf, "metadata": "metadata"} {
		t.Run(name, func(t *testing.T) {
			eachWayToList(t, func(t tb, c *cluster) { test(t, c, heal(c, form, opts)) })
		})
	}
}

// listed lists in pages of one, and returns the list's version.
func (h *healed) listed() string {
	for o := (metav1.ListOptions{Limit: 1}); ; {
		page, err := h.list(o)
		holds(h.t, err)
		list, err := meta.ListAccessor(page)
		holds(h.t, err)
		if o.Continue = list.GetContinue(); o.Continue == "" {
			return list.GetResourceVersion()
		}
	}
}

func (h *healed) watch(o metav1.ListOptions) watch.Interface {
	w, err := h.open(o)
	holds(h.t, err)
	go func() {
		defer h.seen.Add("END")
		for e := range w.ResultChan() {
			if status, ok := e.Object.(*metav1.Status); ok {
				h.seen.Add(fmt.Sprint("ERROR ", status.Code))
			} else if object, err := meta.Accessor(e.Object); err == nil {
				h.seen.Add(fmt.Sprint(e.Type, " ", object.GetName(), object.GetLabels()["tag"], object.GetAnnotations()[metav1.InitialEventsAnnotationKey]))
				h.last.Add(object.GetResourceVersion())
			}
		}
	}()
	return w
}

func (h *healed) expect(after time.Duration, want ...string) {
	h.t.Helper()
	pass(after)
	got := h.seen.All()[h.read:]
	if h.read += len(got); !slices.Equal(got, want) {
		h.t.Fatalf("got %q, want %q", got, want)
	}
}

func (h *healed) livez() int {
	answer := httptest.NewRecorder()
	h.healer.Handler().ServeHTTP(answer, httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/livez", nil))
	return answer.Code
}

func TestAHealedWatchIsOneWatchThatEndsWhenItAsked(t *testing.T) {
	eachForm(t, steadywatch.HealOptions{}, func(_ tb, c *cluster, h *healed) {
		c.put("shop/a")
		c.inject(faults.Refuse(), faults.For(3*time.Second))
		end := time.Now().Add(10 * time.Minute)
		h.watch(metav1.ListOptions{TimeoutSeconds: new(int64(600))})
		h.expect(time.Second, "ADDED a")
		for _, fault := range []faults.Fault{faults.Reset(), faults.Cut(20), faults.Garbage(), faults.Stall(), faults.DeadConnection(), faults.RepeatEvents()} {
			c.inject(fault, faults.Once())
			c.put("shop/a", "shop/b")
			c.Delete(simapi.Pods, "shop/b")
			h.expect(30*time.Second, "MODIFIED a", "ADDED b", "DELETED b")
		}
		h.expect(time.Until(end) - time.Second)
		h.expect(time.Second, "END")
	})
}

// lose makes an update, a deletion and a replacement whose history is gone.
func lose(c *cluster) {
	c.gap(func() {
		c.Delete(simapi.Pods, "shop/gone")
		c.Delete(simapi.Pods, "shop/again")
		c.put("shop/changed", "shop/again")
	})
}

func populate(c *cluster) {
	c.put("shop/again", "shop/changed", "shop/still")
	c.Put(simapi.Pods, "shop/gone", `{"metadata":{"labels":{"tag":"+body"}}}`)
}

var netDifference = []string{"DELETED again", "DELETED gone+body", "MODIFIED changed", "ADDED again"}

func TestLostHistoryIsHealedWhenTheClientsViewIsKnown(t *testing.T) {
	for name, begin := range map[string]func(*cluster, *healed){
		"after a list": func(c *cluster, h *healed) { h.watch(metav1.ListOptions{ResourceVersion: h.listed()}); lose(c) },
		"after a list that has expired": func(c *cluster, h *healed) {
			version := h.listed()
			lose(c)
			h.watch(metav1.ListOptions{ResourceVersion: version})
		},
		"back with its last version": func(c *cluster, h *healed) {
			h.watch(metav1.ListOptions{TimeoutSeconds: new(int64(5))})
			h.expect(5*time.Second, "ADDED again", "ADDED changed", "ADDED gone+body", "ADDED still", "END")
			lose(c)
			h.watch(metav1.ListOptions{ResourceVersion: h.last.All()[3]})
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachForm(t, steadywatch.HealOptions{MaxMemory: largeMemory}, func(_ tb, c *cluster, h *healed) {
				populate(c)
				begin(c, h)
				h.expect(time.Minute, netDifference...)
			})
		})
	}
}

// A refusal of streaming lists is no failure to back off from, and every watch meets it.
func TestAHealedWatchBeginsAtOnce(t *testing.T) {
	eachForm(t, steadywatch.HealOptions{}, func(t tb, c *cluster, h *healed) {
		began := time.Now()
		h.watch(metav1.ListOptions{})
		if took := time.Since(began); took > 0 {
			t.Errorf("it took %v", took)
		}
		c.put("shop/a")
		h.expect(time.Second, "ADDED a")
	})
}

func installUnwatchablePods(c *cluster) {
	unwatchable := simapi.Pods
	unwatchable.Unwatchable = true
	c.Install(unwatchable)
	c.put("shop/a")
}

func TestAHealedClientLearnsThatAResourceCannotBeWatched(t *testing.T) {
	eachForm(t, steadywatch.HealOptions{}, func(t tb, c *cluster, h *healed) {
		installUnwatchablePods(c)
		w, err := h.open(metav1.ListOptions{})
		if err == nil {
			w.Stop()
		}
		if !apierrors.IsMethodNotSupported(err) {
			t.Errorf("got %v, want a 405", err)
		}
	})
}

func TestAFaultOnlyDelaysTheNewsThatAResourceCannotBeWatched(t *testing.T) {
	eachForm(t, steadywatch.HealOptions{}, func(_ tb, c *cluster, h *healed) {
		installUnwatchablePods(c)
		c.inject(faults.Status(503), faults.Watches(), faults.For(time.Second))
		h.watch(metav1.ListOptions{})
		h.expect(time.Minute, "ADDED a", "ERROR 405", "END")
	})
}

func TestAHealerAsksOnlyOnceWhetherAResourceCanBeWatched(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Set(func(b *simapi.Behavior) { b.NoStreamingLists = true })
		h := heal(c, runtime.ContentTypeJSON, steadywatch.HealOptions{})
		for range 5 {
			h.watch(metav1.ListOptions{})
		}
		pass(time.Second)
		probes := slices.DeleteFunc(c.proxy.Requests(), func(r faults.Request) bool { return !r.Query.Has("fieldSelector") })
		testkit.Equal(t, len(probes), 1, "probes")
		testkit.Equal(t, len(h.healer.Stats()[0].Events), 3, "types of event, counted or not")
	})
}

func TestAHealersListRetriesShareTheBudget(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		const lists = 300
		c.proxy.Inject(faults.Status(http.StatusServiceUnavailable))
		c.config.QPS = -1
		h := heal(c, runtime.ContentTypeJSON, steadywatch.HealOptions{})
		for range lists {
			go func() { _, _ = h.list(metav1.ListOptions{}) }()
		}
		pass(time.Second)
		if retries := len(c.proxy.Requests()) - lists; retries < 1 || retries > 125 {
			t.Errorf("%d retries in a second, want 1 to 125", retries)
		}
	})
}

// Kubernetes 1.30 answers such a list with a 500.
func TestAHealedListAtANonsenseVersionIsNotRetried(t *testing.T) {
	eachForm(t, steadywatch.HealOptions{}, func(t tb, c *cluster, h *healed) {
		for version, retried := range map[string]bool{"new": false, "-1": false, "": true, "0": true, "1": true} {
			until := time.Now().Add(5 * time.Second)
			c.refuse(func(simapi.Request) error {
				if time.Now().Before(until) {
					return apierrors.NewInternalError(errors.New("invalid value"))
				}
				return nil
			})
			if _, err := h.list(metav1.ListOptions{ResourceVersion: version}); retried && err != nil || !retried && !apierrors.IsInternalError(err) {
				t.Errorf("at version %q: got %v", version, err)
			}
		}
	})
}

func TestAHealedClientCanDecodeWhatAGatewayHasSorted(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.Set(func(b *simapi.Behavior) { b.NoStreamingLists = true })
		c.config.Wrap(func(next http.RoundTripper) http.RoundTripper { return sorting{next} })
		populate(c)
		listed, bare := heal(c, runtime.ContentTypeJSON, steadywatch.HealOptions{MaxMemory: largeMemory}), heal(c, runtime.ContentTypeJSON, steadywatch.HealOptions{})
		listed.watch(metav1.ListOptions{ResourceVersion: listed.listed()})
		bare.watch(metav1.ListOptions{})
		bare.expect(time.Second, "ADDED again", "ADDED changed", "ADDED gone+body", "ADDED still")
		lose(c)
		listed.expect(time.Minute, netDifference...)
	})
}

// sorting is a gateway that decodes each list into a map, and so sorts its members.
type sorting struct{ next http.RoundTripper }

func (s sorting) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := s.next.RoundTrip(r)
	if err != nil || r.URL.Query().Has("watch") {
		return resp, err
	}
	defer resp.Body.Close()
	var members map[string]json.RawMessage
	if err := json.NewDecoder(resp.Body).Decode(&members); err != nil {
		return nil, err
	}
	sorted, err := json.Marshal(members)
	resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(sorted)), -1
	resp.Header.Del("Content-Length")
	return resp, err
}

func TestLostHistoryIsA410WhenItWouldTakeAGuess(t *testing.T) {
	for name, memory := range map[string]int64{"no memory": 0, "too little": 2500} {
		t.Run(name, func(t *testing.T) {
			eachForm(t, steadywatch.HealOptions{MaxMemory: memory}, func(_ tb, c *cluster, h *healed) {
				populate(c)
				h.watch(metav1.ListOptions{ResourceVersion: h.listed()})
				lose(c)
				h.expect(time.Minute, "ERROR 410", "END")
			})
		})
	}
	t.Run("not listed here", func(t *testing.T) {
		eachForm(t, steadywatch.HealOptions{MaxMemory: largeMemory}, func(_ tb, c *cluster, h *healed) {
			populate(c)
			h.watch(metav1.ListOptions{ResourceVersion: c.Put(simapi.Pods, "shop/still")})
			c.put("shop/still")
			h.expect(time.Second, "MODIFIED still")
			lose(c)
			h.expect(time.Minute, "ERROR 410", "END")
		})
	})
}

func TestARollbackIsHealedOrIsA410(t *testing.T) {
	for memory, want := range map[int64][]string{0: {"ERROR 410", "END"}, largeMemory: {"DELETED b", "MODIFIED a"}} {
		eachForm(t, steadywatch.HealOptions{MaxMemory: memory}, func(_ tb, c *cluster, h *healed) {
			c.put("shop/a")
			backup := c.Snapshot()
			c.put("shop/a", "shop/b")
			h.watch(metav1.ListOptions{ResourceVersion: h.listed()})
			pass(5 * time.Second)
			c.Restore(backup)
			h.expect(30*time.Second, want...)
		})
	}
}

func TestARollbackBetweenAListAndItsWatchIsHealed(t *testing.T) {
	eachForm(t, steadywatch.HealOptions{MaxMemory: largeMemory}, func(_ tb, c *cluster, h *healed) {
		backup := c.Snapshot()
		c.put("shop/a")
		version := h.listed()
		pass(2 * time.Second)
		c.Restore(backup)
		pass(time.Second)
		h.watch(metav1.ListOptions{ResourceVersion: version})
		h.expect(30*time.Second, "DELETED a")
	})
}

func TestAHealedStreamingListHasItsEndBookmark(t *testing.T) {
	eachForm(t, steadywatch.HealOptions{}, func(_ tb, _ *cluster, h *healed) {
		h.watch(metav1.ListOptions{SendInitialEvents: new(true), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan, AllowWatchBookmarks: true})
		h.expect(time.Second, "BOOKMARK true")
	})
}

func TestARefusalReachesAHealedClientAndAnOutageDoesNot(t *testing.T) {
	eachForm(t, steadywatch.HealOptions{}, func(t tb, c *cluster, h *healed) {
		c.put("shop/a")
		for _, fault := range []faults.Fault{faults.Status(503), faults.Throttle(time.Second), faults.EmptyBody(), faults.Cut(30), faults.NoHeaders(), faults.Status(401)} {
			c.inject(fault, faults.Times(2))
			testkit.Equal(t, h.listed() != "", true, fault.String()+": version")
		}
		c.refuse(simapi.Request.Forbidden)
		_, err := h.list(metav1.ListOptions{})
		testkit.Equal(t, apierrors.IsForbidden(err), true, "list is forbidden")
		for _, version := range []string{"", "5"} {
			_, err = h.open(metav1.ListOptions{ResourceVersion: version})
			testkit.Equal(t, apierrors.IsForbidden(err), true, "watch is forbidden")
		}
	})
}

func TestAnAbandonedWatchFailsLivez(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		h := heal(c, "metadata", steadywatch.HealOptions{Expect: []string{"po"}})
		h.watch(metav1.ListOptions{}).Stop()
		gone := c.inject(faults.NotFound())
		pass(10 * time.Minute)
		gone.Lift()
		pass(89 * time.Second)
		testkit.Equal(t, h.livez(), http.StatusOK, "soon after the resource is back")
		pass(20 * time.Second)
		testkit.Equal(t, h.livez(), http.StatusServiceUnavailable, "later")
		testkit.Equal(t, h.healer.Stats()[0].Abandoned, 1, "count")

		w := h.watch(metav1.ListOptions{})
		testkit.Equal(t, h.livez(), http.StatusOK, "once it is open again")
		w.Stop()
		pass(89 * time.Second)
		testkit.Equal(t, h.livez(), http.StatusOK, "just before the limit")
		pass(6 * time.Second)
		testkit.Equal(t, h.livez(), http.StatusServiceUnavailable, "just after")
	})
}

func TestTheLookForAnAbandonedWatchObeysRetryAfter(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		heal(c, "metadata", steadywatch.HealOptions{}).watch(metav1.ListOptions{}).Stop()
		pass(time.Second)
		throttle := c.inject(faults.Throttle(2 * time.Minute))
		pass(3 * time.Minute)
		testkit.Equal(t, throttle.Fired(), 2, "requests")
	})
}

func TestAClientThatWaitsForItsListHasAbandonedNothing(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		h := heal(c, "metadata", steadywatch.HealOptions{Expect: []string{"pods"}, RetryFor: time.Hour})
		h.watch(metav1.ListOptions{}).Stop()
		c.inject(faults.Status(http.StatusServiceUnavailable), faults.Lists(), faults.For(5*time.Minute))
		_, err := h.list(metav1.ListOptions{})
		holds(t, err)
		testkit.Equal(t, h.healer.Stats()[0].Abandoned, 0, "abandoned watches")
	})
}

func TestAThrottledResourceHidesNoOtherAbandonedWatch(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		h, err := steadywatch.NewHealer(c.config, steadywatch.HealOptions{Expect: []string{"pods"}, Logger: slog.New(slog.DiscardHandler)})
		holds(t, err)
		defer h.Close()
		for _, resource := range []simapi.Resource{simapi.Pods, simapi.ConfigMaps} {
			w, err := dynamic.NewForConfigOrDie(h.Config()).Resource(resource.GVR()).Watch(t.Context(), metav1.ListOptions{})
			holds(t, err)
			pass(time.Second)
			w.Stop()
		}
		c.inject(faults.Throttle(30*time.Second), faults.Resource("configmaps"))
		pass(2 * time.Minute)
		if all := h.Status(); len(all) != 1 || all[0].Name != "pods" || all[0].State != steadywatch.Abandoned {
			t.Errorf("want pods to be abandoned, got %+v", all)
		}
	})
}

func TestAClientThatComesStraightBackIsStillKnown(t *testing.T) {
	eachForm(t, steadywatch.HealOptions{MaxMemory: largeMemory}, func(t tb, c *cluster, h *healed) {
		populate(c)
		from := metav1.ListOptions{ResourceVersion: h.listed()}
		w, err := h.open(from)
		holds(t, err)
		pass(2 * time.Second)
		w.Stop()
		h.watch(from)
		lose(c)
		h.expect(time.Minute, netDifference...)
	})
}

func TestAWatchIsNotGivenTheViewOfAnotherVersion(t *testing.T) {
	eachForm(t, steadywatch.HealOptions{MaxMemory: largeMemory}, func(_ tb, c *cluster, h *healed) {
		before := c.Put(simapi.Pods, "shop/a")
		c.put("shop/b")
		h.listed()
		h.watch(metav1.ListOptions{ResourceVersion: before})
		h.expect(time.Minute, "ADDED b")
	})
}

func TestAVersionThatStandsForSeveralStatesIsNotHealed(t *testing.T) {
	eachForm(t, steadywatch.HealOptions{MaxMemory: largeMemory}, func(_ tb, c *cluster, h *healed) {
		last := c.Put(simapi.Pods, "shop/z")
		for range 3 { // Each of these watches ends on z, and has another a.
			c.put("shop/a")
			h.watch(metav1.ListOptions{TimeoutSeconds: new(int64(2))})
			h.expect(2*time.Second, "ADDED a", "ADDED z", "END")
		}
		c.Restart()
		h.watch(metav1.ListOptions{ResourceVersion: last})
		h.expect(time.Minute, "ERROR 410", "END")
	})
}

// withholdPages lets a list bring its first object and no more.
func withholdPages(c *cluster) *faults.Injection {
	c.Set(func(b *simapi.Behavior) { b.NoStreamingLists, b.MaxPage = true, 1 })
	return c.inject(faults.Status(503), faults.ContinuePages())
}

func TestAWatchThatEndsAmongItsFirstObjectsCannotBeResumed(t *testing.T) {
	eachForm(t, steadywatch.HealOptions{MaxMemory: largeMemory}, func(_ tb, c *cluster, h *healed) {
		c.put("shop/b", "shop/a")
		withholdPages(c)
		h.watch(metav1.ListOptions{TimeoutSeconds: new(int64(5))})
		h.expect(5*time.Second, "ADDED a", "ERROR 410", "END")
	})
}

func TestAClientThatLeavesAmongItsFirstObjectsGetsTheRest(t *testing.T) {
	eachForm(t, steadywatch.HealOptions{MaxMemory: largeMemory}, func(_ tb, c *cluster, h *healed) {
		c.put("shop/b", "shop/a")
		withheld := withholdPages(c)
		w, err := h.open(metav1.ListOptions{})
		holds(h.t, err)
		first := (<-w.ResultChan()).Object.(metav1.Object)
		pass(time.Second)
		w.Stop()
		withheld.Lift()
		h.watch(metav1.ListOptions{ResourceVersion: first.GetResourceVersion()})
		h.expect(time.Minute, "ADDED b")
	})
}

func TestHealingGoesOnInTheClientsNextWatch(t *testing.T) {
	eachForm(t, steadywatch.HealOptions{MaxMemory: largeMemory}, func(_ tb, c *cluster, h *healed) {
		populate(c)
		version := h.listed()
		lose(c)
		withheld := withholdPages(c)
		h.watch(metav1.ListOptions{ResourceVersion: version, TimeoutSeconds: new(int64(5))})
		h.expect(5*time.Second, "END")
		withheld.Lift()
		h.watch(metav1.ListOptions{ResourceVersion: version})
		h.expect(time.Minute, netDifference...)
	})
}

// naive lists once, and then watches from the last version that it was given, for
// ever. It records as an error any event that does not follow from what it has.
type naive struct {
	*healed
	objects  map[string]string // "uid version" by key
	version  string
	problems testkit.List[string]
}

func statesOf(t tb, list runtime.Object) map[string]string {
	states := map[string]string{}
	holds(t, meta.EachListItem(list, func(o runtime.Object) error {
		key, state := stateOf(o)
		states[key] = state
		return nil
	}))
	return states
}

func stateOf(o runtime.Object) (key, state string) {
	m := o.(metav1.Object)
	return m.GetNamespace() + "/" + m.GetName(), string(m.GetUID()) + " " + m.GetResourceVersion()
}

func (n *naive) run(o metav1.ListOptions, stop <-chan struct{}) {
	for {
		o.ResourceVersion = n.version
		w, err := n.open(o)
		if err != nil {
			n.problems.Add(err.Error())
			return
		}
		for open := true; open; {
			var e watch.Event
			select {
			case <-stop:
				w.Stop()
				return
			case e, open = <-w.ResultChan():
			}
			if open && !n.take(e) {
				n.problems.Add(fmt.Sprintf("%s %v, with %v", e.Type, e.Object, n.objects))
				w.Stop()
				return
			}
		}
	}
}

func (n *naive) take(e watch.Event) bool {
	if e.Type == watch.Error {
		return false
	}
	n.version = e.Object.(metav1.Object).GetResourceVersion()
	key, state := stateOf(e.Object)
	old, known := n.objects[key]
	uid, _, _ := strings.Cut(state, " ")
	same := strings.HasPrefix(old, uid+" ")
	switch e.Type {
	case watch.Bookmark:
		return true
	case watch.Deleted:
		delete(n.objects, key)
		return same
	default:
		n.objects[key] = state
		return e.Type == watch.Added && !known || e.Type == watch.Modified && same && state != old
	}
}

// For a longer search: go test -run NaiveClient -rapid.checks=5000 -rapid.seed=0
func TestANaiveClientSurvivesRandomWritesAndFaults(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, naiveCampaign) })
}

func naiveCampaign(t *rapid.T) {
	c := newCluster(t, faults.Options{HTTP1: rapid.Bool().Draw(t, "HTTP/1.1")})
	behavior := simapi.Behavior{NoStreamingLists: rapid.Bool().Draw(t, "paged"), GoneAsStatus: rapid.Bool().Draw(t, "410 as a status")}
	c.Set(func(b *simapi.Behavior) { *b = behavior })
	c.put("shop/a", "shop/b", "shop/still")
	form := rapid.SampledFrom([]string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf, "metadata"}).Draw(t, "form")
	h := heal(c, form, steadywatch.HealOptions{MaxMemory: largeMemory, AuditEvery: time.Minute})
	list, err := h.list(metav1.ListOptions{})
	holds(t, err)
	n := &naive{healed: h, objects: statesOf(t, list), version: list.(metav1.ListInterface).GetResourceVersion()}
	options := metav1.ListOptions{
		AllowWatchBookmarks: rapid.Bool().Draw(t, "bookmarks"),
		TimeoutSeconds:      new(rapid.SampledFrom([]int64{0, 7, 45}).Draw(t, "timeoutSeconds")),
	}
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() { defer close(stopped); n.run(options, stop) }()

	// The client must get a refusal that meets the opening of its watch.
	passing := slices.DeleteFunc(slices.Clone(randomFaults), func(f faults.Fault) bool { return f.String() == faults.Status(403).String() })
	var injected []*faults.Injection
	key := rapid.SampledFrom([]string{"shop/a", "shop/b", "shop/c", "bank/a"})
	backup := c.Snapshot()
	t.Repeat(map[string]func(*rapid.T){
		"put":     func(t *rapid.T) { c.put(key.Draw(t, "key")) },
		"delete":  func(t *rapid.T) { c.Delete(simapi.Pods, key.Draw(t, "key")) },
		"shuffle": func(*rapid.T) { c.shuffle() },
		"compact": func(*rapid.T) { c.Compact() },
		"gap":     func(*rapid.T) { c.gap(c.shuffle) },
		"backup":  func(*rapid.T) { backup = c.Snapshot() },
		"wait":    func(t *rapid.T) { pass(time.Duration(rapid.IntRange(0, 40).Draw(t, "seconds")) * time.Second) },
		"fault": func(t *rapid.T) {
			fault := rapid.SampledFrom(passing).Draw(t, "fault")
			injected = append(injected, c.proxy.Inject(fault, faults.Times(rapid.IntRange(1, 3).Draw(t, "times")), faults.Interrupt()))
		},
		"": func(*rapid.T) { pass(200 * time.Millisecond) },
	})
	for _, in := range injected {
		in.Lift()
	}
	if rapid.Bool().Draw(t, "restore") {
		pass(recovery)
		c.Restore(backup)
	}
	pass(recovery)
	close(stop)
	<-stopped

	list, err = h.list(metav1.ListOptions{})
	holds(t, err)
	if want := statesOf(t, list); len(n.problems.All()) > 0 || !maps.Equal(n.objects, want) {
		t.Fatalf("the client has %v, want %v; its errors are %q", n.objects, want, n.problems.All())
	}
}

// It could be told to wait, and the stream would not know.
func TestAHealersSearchEndsWhenItsWatchGoesOn(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		h := heal(c, runtime.ContentTypeJSON, steadywatch.HealOptions{})
		w, err := h.open(metav1.ListOptions{ResourceVersion: h.listed()})
		holds(t, err)
		defer w.Stop()
		pass(time.Second)
		isSearch := func(r faults.Request) bool { return r.Query.Get("limit") == "1" && !r.Query.Has("fieldSelector") }
		searches := c.inject(faults.Status(http.StatusUnauthorized), faults.Matching(isSearch))
		c.inject(faults.Status(http.StatusNotFound), faults.Watches(), faults.Interrupt(), faults.Times(2))
		within(t, recovery, "the watch is open again", func() bool {
			return slices.ContainsFunc(c.proxy.Requests(), func(r faults.Request) bool {
				return searches.Fired() > 0 && r.Verb == faults.VerbWatch && r.Resource.Resource == "pods" && r.End.IsZero()
			})
		})
		before := searches.Fired()
		pass(time.Minute)
		testkit.Equal(t, searches.Fired(), before, "searches")
	})
}
