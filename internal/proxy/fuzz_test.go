package proxy

import (
	"cmp"
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// FuzzRequest sees that the engine would ask for what the client did. The oracle for
// the query is the conversion that the server itself uses.
func FuzzRequest(f *testing.F) {
	f.Add("/api/v1/namespaces/shop/pods?watch=True&resourceVersion=7&timeoutSeconds=5&allowWatchBookmarks&labelSelector=a%3Db&limit=1&x=y")
	f.Add("/apis/apps/v1/watch/namespaces/shop/deployments/web")
	f.Add("/apis/apps/v1/deployments/?watch=0&continue=t&fieldSelector=a%3Db")
	f.Add("/api/v1/namespaces?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan")
	f.Add("/api/v1/namespaces/shop/status")
	f.Add("/api/v1/../pods")
	f.Fuzz(func(t *testing.T, target string) {
		u, err := url.ParseRequestURI(target)
		if err != nil {
			return
		}
		c := parse(&http.Request{Method: http.MethodGet, URL: u}, u.Path)
		if !c.supported {
			return // It is passed on as it is.
		}
		asked, again := strings.Split(strings.Trim(u.Path, "/"), "/"), c.selection.List(0, "")
		root := map[string]int{"api": 2, "apis": 3}[asked[0]]
		oldStyle := asked[root] == "watch" && len(asked) > root+1
		if oldStyle {
			asked = append(asked[:root], asked[root+1:]...)
		}
		if c.single {
			asked = asked[:len(asked)-1]
		}
		if want := "/" + strings.Join(asked, "/"); again.Path != want || path.Clean(want) != want {
			t.Fatalf("the engine would ask for %q", again.Path)
		}

		var want metav1.ListOptions
		query := u.Query()
		if err := metav1.Convert_url_Values_To_v1_ListOptions(&query, &want, nil); err != nil {
			if c.verb == watch { // A list's own query goes to the server, which then refuses it.
				t.Fatalf("the server would refuse it: %v", err)
			}
			return
		}
		if (c.verb == watch) != (want.Watch || oldStyle) || c.token != want.Continue ||
			again.Query.Get("labelSelector") != want.LabelSelector || !c.single && again.Query.Get("fieldSelector") != want.FieldSelector {
			t.Fatalf("got %+v, want %+v", c, want)
		}
		initial := *cmp.Or(want.SendInitialEvents, new(bool))
		if initial || want.ResourceVersion == "0" {
			want.ResourceVersion = ""
		}
		if c.verb == watch && (c.version != want.ResourceVersion || c.initialEvents != initial || c.bookmarks != want.AllowWatchBookmarks ||
			c.timeout != time.Duration(*cmp.Or(want.TimeoutSeconds, new(int64)))*time.Second) {
			t.Fatalf("got %+v, want %+v", c, want)
		}
	})
}

// FuzzAccept sees that the headers which are sent on mean what the client's did.
func FuzzAccept(f *testing.F) {
	f.Add("application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, */*;q=0.5", false)
	f.Add("application/cbor,application/json;as=Table;v=v1;g=meta.k8s.io,application/yaml", true)
	f.Add("", true)
	f.Fuzz(func(t *testing.T, accept string, watching bool) {
		v := list
		if watching {
			v = watch
		}
		media, first, ok := negotiate(accept, v)
		if !ok {
			return
		}
		for v, accept := range map[verb]string{list: media.List, watch: media.Watch} {
			// goautoneg's sort keeps the order of no more than twelve equal choices.
			if again, shape, ok := negotiate(accept, v); strings.Count(accept, ",") < 12 && (!ok || again != media || shape != first) {
				t.Fatalf("%+v reads as %+v", media, again)
			}
		}
	})
}
