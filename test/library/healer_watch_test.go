package library_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

const streamingList = "?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"

const onlyChanges = "?watch=1&sendInitialEvents=false&resourceVersionMatch=NotOlderThan&resourceVersion="

// serverStreams reports whether the server has streaming lists by default. Kubernetes
// 1.32 had them, and 1.33 turned them off again.
func serverStreams() bool { return !controlplane.Before("1.34") }

func eachCollection(t *testing.T, test func(*testing.T, *collection)) {
	t.Helper()
	t.Parallel()
	for name, newCollection := range map[string]func(*testing.T) *collection{"built-in": configMaps, "custom": widgets} {
		t.Run(name, func(t *testing.T) {
			shortParallel(t)
			test(t, newCollection(t))
		})
	}
}

func TestAHealedWatchIsWhatTheServerGives(t *testing.T) {
	eachCollection(t, func(t *testing.T, s *collection) {
		t.Helper()
		direct := newClient(t, plane.Config())
		path := rig.NewProxy(t, plane.Config(), faults.Options{})
		keeping, forgetting := newHealer(t, path.Config(), largeMemory), newHealer(t, path.Config(), 0)
		served, inProcess := newClient(t, serve(t, keeping)), newClient(t, forgetting.Config())
		version := s.put("a")

		type comparison struct {
			name    string
			watches [3]*watch
			want    []string
		}
		var comparisons []comparison
		changes := []string{"MODIFIED a", "ADDED b", "DELETED b", "MODIFIED a", "ADDED b", "DELETED b", "MODIFIED a", "ADDED b", "DELETED b"}
		for target, want := range map[string][]string{
			s.Path() + "?watch=true":                         append([]string{"ADDED a"}, changes...),
			s.Path() + "?watch=1&resourceVersion=" + version: changes,
			s.Path() + "?watch=1&labelSelector=of%3Db":       slices.Repeat(changes[1:3], 3),
			s.Path() + streamingList:                         append([]string{"ADDED a", "end of the list"}, changes...),
			s.Path() + onlyChanges + version:                 changes,
			s.watchPath():                                    append([]string{"ADDED a"}, changes...),
			s.watchPath() + "/a":                             {"ADDED a", "MODIFIED a", "MODIFIED a", "MODIFIED a"},
		} {
			for name, form := range forms {
				if strings.HasSuffix(target, streamingList) && name == "table" || strings.Contains(target, "sendInitialEvents") && !serverStreams() {
					continue // It is passed through, or there is nothing to compare it with.
				}
				if s.Kind.Name != "ConfigMap" && strings.Contains(target, "/watch/") {
					continue // It is not served.
				}
				comparisons = append(comparisons, comparison{name + " " + target, [3]*watch{direct.watch(target, form), served.watch(target, form), inProcess.watch(target, form).readAhead()}, want})
			}
		}
		rig.Await(t, func() error {
			for _, status := range slices.Concat(keeping.Status(), forgetting.Status()) {
				if status.State != steadywatch.Watching {
					return fmt.Errorf("a watch is still %v", status.State)
				}
			}
			return nil
		})

		for _, fault := range []faults.Fault{faults.Cut(200), faults.RepeatEvents(), faults.Status(503)} {
			injection := path.Inject(fault, faults.Watches(), faults.Interrupt())
			s.put("a", "b")
			s.remove("b")
			path.AwaitFired(injection, len(comparisons))
			injection.Lift()
		}
		testkit.Equal(t, keeping.Unprotected()["query"], 0, "watches that were passed on")
		for _, c := range comparisons {
			var events [3][]event
			for i, w := range c.watches {
				events[i] = slices.DeleteFunc(w.want(c.want...), func(e event) bool { return e.Type == "BOOKMARK" })
				for _, e := range events[i][1:] {
					if i == 0 && e.Object.GetKind() == "Table" {
						e.Object.Object["columnDefinitions"] = nil // The server's cache repeats them at times.
					}
				}
				testkit.Equal(t, w.contentType, c.watches[0].contentType, c.name+": type")
				testkit.Equal(t, events[i], events[0], c.name)
			}
		}
	})
}

func TestAStreamingListEndsWhereTheServerHasNone(t *testing.T) {
	eachCollection(t, func(t *testing.T, s *collection) {
		t.Helper()
		healed, path := behindFaults(t, 0)
		path.Inject(faults.NoStreamingLists())
		compare := func(want ...string) {
			for name, form := range forms {
				if name == "table" {
					continue
				}
				got := healed.watch(s.Path()+streamingList, form).want(want...)
				if !serverStreams() {
					continue
				}
				direct := newClient(t, plane.Config()).watch(s.Path()+streamingList, form).want(want...)
				last := len(want) - 1
				testkit.Equal(t, got[:last], direct[:last], name+": objects")
				testkit.Equal(t, got[last].Object.GroupVersionKind(), direct[last].Object.GroupVersionKind(), name+": bookmark")
			}
		}
		compare("end of the list")
		s.put("a")
		compare("ADDED a", "end of the list")
	})
}

func TestAWatchEndsWhenItAskedAndHasBookmarksIfItAsked(t *testing.T) {
	shortParallel(t)
	s := configMaps(t)
	healed, path := behindFaults(t, largeMemory)
	target := s.Path() + "?watch=1&resourceVersion=" + s.put("a")
	endless := healed.watch(target, api.JSON)

	began, watches := time.Now(), map[*watch]bool{}
	for _, form := range forms {
		for _, asked := range []bool{true, false} {
			watches[healed.watch(fmt.Sprint(s.Path(), "?watch=1&timeoutSeconds=4&allowWatchBookmarks=", asked), form)] = asked
		}
	}
	path.Inject(faults.CleanClose(), faults.Once(), faults.Interrupt())
	for w, asked := range watches {
		first, bookmarks := w.want("ADDED a")[0], 0
		for e, ok := w.next(); ok; e, ok = w.next() {
			testkit.Equal(t, e.Type+" "+e.Object.GetKind(), "BOOKMARK "+first.Object.GetKind(), "event")
			bookmarks++
		}
		testkit.Equal(t, bookmarks > 0, asked, "has bookmarks")
		if lasted := time.Since(began); lasted < 4*time.Second {
			t.Errorf("a watch of 4 s ended after %v", lasted)
		}
	}
	s.put("b")
	e, _ := endless.next()
	testkit.Equal(t, e.String(), "ADDED b", "with no timeout")
}

func TestAClientThatNamesEveryEncodingIsHealed(t *testing.T) {
	shortParallel(t)
	s := configMaps(t)
	healed, path := behindFaults(t, 0)
	w := healed.watch(s.Path()+"?watch=1&resourceVersion="+s.put("a"), api.Media{
		Watch: "application/json, application/yaml, application/vnd.kubernetes.protobuf, application/cbor, application/json;stream=watch",
	})
	path.Inject(faults.Reset(), faults.Once(), faults.Interrupt())
	s.put("b")
	w.want("ADDED b")
}

func TestAMistakeGetsTheServersAnswer(t *testing.T) {
	shortParallel(t)
	s := configMaps(t)
	s.put("a")
	user := plane.User(t)
	lister := plane.User(t)
	lister.Grant(t, s.Namespace, s.Kind.Resource.GroupResource(), "list")
	type pair struct{ direct, healed *client }
	admin := pair{newClient(t, plane.Config()), newClient(t, serve(t, newHealer(t, plane.Config(), largeMemory)))}
	nobody := pair{newClient(t, user.Config(t)), newClient(t, serve(t, newHealer(t, user.Config(t), largeMemory)))}
	listOnly := pair{newClient(t, lister.Config(t)), newClient(t, serve(t, newHealer(t, lister.Config(t), largeMemory)))}

	compare := func(as pair, target string, accepts ...string) {
		for _, accept := range accepts {
			t.Run(target+" "+accept, func(t *testing.T) {
				direct, healed := *as.direct, *as.healed
				direct.t, healed.t = t, t
				want := direct.answer(target, accept)
				if want.Code < 400 && !strings.Contains(want.Body, "ERROR") {
					t.Errorf("the server sees no mistake: %v", want)
				}
				testkit.Equal(t, healed.answer(target, accept), want, "answer")
			})
		}
	}
	usual := []string{api.JSON.Watch, api.Protobuf.Watch, asTable}
	for _, verb := range []string{"?", "?watch=1&", "?watch=1&resourceVersion=5&"} {
		for _, query := range []string{
			"labelSelector=a%20b", "fieldSelector=nonsense", "fieldSelector=spec.nothing%3Dx", "timeoutSeconds=soon", "limit=many",
			"resourceVersionMatch=Roughly",
		} {
			compare(admin, s.Path()+verb+query, usual...)
		}
		if !controlplane.Before("1.27") { // An older one ignores the parameter.
			compare(admin, s.Path()+verb+"sendInitialEvents=true", usual...)
		}
		compare(admin, s.Path()+verb, "text/html", "application/json;as=Table;g=nowhere;v=v1")
		compare(admin, s.Path()+verb+"includeObject=Most", asTable)
		for _, unknown := range []string{"/api/v1/nothings", "/apis/nowhere.example.com/v1/things", "/api/v1/namespaces/default/nodes", "/api/v1/bindings"} {
			compare(admin, unknown+verb, usual...)
		}
		compare(nobody, s.Path()+verb, usual...)
	}
	for _, target := range []string{
		s.Path() + "?resourceVersion=new", s.Path() + "?watch=1&resourceVersion=new", s.Path() + "?watch=1&resourceVersion=-1",
		s.Path() + "?continue=nonsense", s.Path() + "?timeout=soon", s.Path() + streamingList + "&labelSelector=a%20b",
		"/api/v1/componentstatuses?watch=1", "/api/v1/componentstatuses?watch=1&resourceVersion=5",
		"/api/v1/watch/configmaps/a", s.watchPath() + "/a?fieldSelector=metadata.name%3Db",
	} {
		compare(admin, target, usual...)
	}
	compare(listOnly, s.Path()+"?watch=1", usual...)
}
