package limits_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

// An edgeCase is an object at the edge of what a server takes.
type edgeCase struct {
	collection func(*testing.T) collection
	content    string

	// What the server makes of it in JSON.
	leastSize, depth int

	// embeddable is false if the server can list it, but not put it in an event or a Table.
	embeddable bool
}

var edgeCases = map[string]edgeCase{
	"largest":                 {revisions, escapable(serverStored - 1<<10), 6 * (serverStored - 1<<10), 0, true},
	"deepest custom resource": {widgets, lists(listedDepth() - 1), 0, listedDepth(), true},
	"deepest managedFields":   {widgets, maps(managedDepth() - managedLevels - 1), 0, managedDepth(), true},
	"deepest raw field":       {revisions, lists(serverDepth), 0, serverDepth + 1, false},
}

func TestWhatAServerSendsGetsThrough(t *testing.T) {
	t.Parallel()
	for name, sp := range edgeCases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sp.collection(t)
			rig.Must(t, s.create("edge", sp.content))
			want := bytes.TrimSpace(get(t, plane.Config(), s.Path()+"/edge", "application/json"))
			if len(want) < sp.leastSize || sp.depth > 0 && depthOf(want) != sp.depth {
				t.Fatalf("the server sends %d bytes of depth %d", len(want), depthOf(want))
			}
			t.Run("follow", func(t *testing.T) { throughFollow(t, s, want) })
			t.Run("proxy", func(t *testing.T) { throughProxy(t, s, want, sp.embeddable) })
			t.Run("library", func(t *testing.T) { throughLibrary(t, s, want) })
		})
	}
}

func open(t *testing.T, server *rest.Config, path, accept string) io.ReadCloser {
	t.Helper()
	client, err := rest.HTTPClientFor(server)
	rig.Must(t, err)
	client = &http.Client{Transport: client.Transport, Timeout: rig.Timeout}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.Host+path, nil)
	rig.Must(t, err)
	request.Header.Set("Accept", accept)
	response, err := client.Do(request)
	rig.Must(t, err)
	if response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s", path, response.Status)
	}
	return response.Body
}

func get(t *testing.T, server *rest.Config, path, accept string) []byte {
	t.Helper()
	body := open(t, server, path, accept)
	defer body.Close()
	all, err := io.ReadAll(body)
	rig.Must(t, err)
	return all
}

func follow[T any](t *testing.T, s collection) *rig.Follower[T] {
	t.Helper()
	return rig.Follow(t, plane.Config(), steadywatch.Options[T]{Resources: []string{s.Kind.Resource.GroupResource().String()}, Namespaces: []string{s.Namespace}})
}

func awaitObject[T any](t *testing.T, f *rig.Follower[T], name string) (found steadywatch.Event[T]) {
	t.Helper()
	for n := 1; found.Name != name; n++ {
		found = f.AwaitEvents(t, n)[n-1]
	}
	return found
}

func throughLibrary(t *testing.T, s collection, want []byte) {
	t.Helper()
	type undecodable struct {
		Data struct {
			A bool `json:"a"`
		} `json:"data"`
	}
	raw, metadata, typed := follow[json.RawMessage](t, s), follow[metav1.PartialObjectMetadata](t, s), follow[undecodable](t, s)
	if e := awaitObject(t, raw, "edge"); e.Err != nil || !bytes.Equal(*e.Object, want) {
		t.Errorf("as raw JSON: got %d bytes and %v, want %d", len(*e.Object), e.Err, len(want))
	}
	if e := awaitObject(t, metadata, "edge"); e.Err != nil || len(e.Object.ManagedFields) == 0 {
		t.Errorf("as metadata: got %v, or no managedFields", e.Err)
	}
	if e := awaitObject(t, typed, "edge"); e.Err == nil {
		t.Error("as a type that cannot hold it: no error")
	}
	rig.Must(t, s.create("next", `{"a":true}`))
	if e := awaitObject(t, typed, "next"); e.Err != nil || !e.Object.Data.A {
		t.Errorf("the next object: got %+v", e)
	}
}

func throughFollow(t *testing.T, s collection, want []byte) {
	t.Helper()
	const condition = `has(object.data.a) && object.metadata.name == "edge"`
	for _, c := range []struct {
		flags []string
		want  string
	}{
		{[]string{"-o", "json"}, `"object":` + string(want) + "}\n"},
		{[]string{"-o", "json", "--metadata-only"}, `"fieldsV1":{"f:data":`},
		{[]string{"-o", "table", "--when", condition, "--filter", condition}, " edge"},
		{[]string{"-o", "name", "--on-change", "object"}, "/edge\n"},
		{[]string{"-o", "diff"}, "/edge\n"},
		{[]string{"-o", "jsonpath={.metadata.name}"}, "edge"},
	} {
		p := start(t, plane.Config(), slices.Concat([]string{"follow", s.Kind.Resource.GroupResource().String(), "-n", s.Namespace, "--exit-after=1"}, c.flags)...).Exits(0)
		if got := p.Stdout.String(); !strings.Contains(got, c.want) || len(p.Stderr.Lines("expression failed", "does not")) > 0 {
			t.Errorf("%v: printed %.300q, and logged %s", c.flags, got, p.Stderr)
		}
	}
}

func throughProxy(t *testing.T, s collection, want []byte, embeddable bool) {
	t.Helper()
	var log testkit.Log
	healer, err := steadywatch.NewHealer(plane.Config(), steadywatch.HealOptions{MaxMemory: 64 << 20, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	rig.Must(t, err)
	defer healer.Close()

	_, data, _ := bytes.Cut(want, []byte(`"data":`))
	if got := get(t, healer.Config(), s.Path(), "application/json"); !bytes.Contains(got, data) {
		t.Errorf("a list lacks the object: %.300s", got)
	}
	if embeddable {
		if got := get(t, healer.Config(), s.Path()+"?includeObject=Object", "application/json;as=Table;g=meta.k8s.io;v=v1"); !bytes.Contains(got, data) {
			t.Errorf("a Table lacks the object: %.300s", got)
		}
		events := open(t, healer.Config(), s.Path()+"?watch=true&timeoutSeconds=60", "application/json")
		defer events.Close()
		if got, err := bufio.NewReader(events).ReadBytes('\n'); !bytes.Contains(got, want) {
			t.Errorf("a watch lacks the object: %.300s, %v", got, err)
		}
	}
	// What the proxy cannot read it passes on in the end, but only after retries.
	for _, stats := range healer.Stats() {
		if stats.Reconnects["malformed"] > 0 {
			t.Errorf("the proxy could not read it: %s", &log)
		}
	}
}

func TestAChangeAtTheBottomOfTheDeepestObjectIsShown(t *testing.T) {
	t.Parallel()
	s, content := widgets(t), lists(listedDepth()-1)
	rig.Must(t, s.create("edge", content))
	p := start(t, plane.Config(), "follow", s.Kind.Resource.GroupResource().String(), "-n", s.Namespace, "--exit-after=2", "-o", "diff",
		"--on-change", "object.data", "--filter", `type == "ADDED" || object.data != oldObject.data`)
	p.Await(p.Stdout, "ADDED")
	patch := `[{"op":"replace","path":"/data/a","value":` + strings.Repeat("[", listedDepth()-2) + "2" + strings.Repeat("]", listedDepth()-2) + "}]"
	rig.Must(t, plane.Client.AppsV1().RESTClient().Patch(types.JSONPatchType).AbsPath(s.Path(), "edge").Body([]byte(patch)).Do(t.Context()).Error())
	if got := p.Exits(0).Stdout.String(); !strings.Contains(got, "[[1]]") || !strings.Contains(got, "[[2]]") {
		t.Errorf("printed %.300q", got)
	}
}
