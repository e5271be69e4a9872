package library_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/test/rig"
)

const asTable = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json"

var forms = map[string]api.Media{
	"json": api.JSON, "protobuf": api.Protobuf, "metadata": api.Metadata, "metadata in json": api.MetadataJSON,
	"table": {List: asTable, Watch: asTable},
}

var builtInTypes = func() *runtime.Scheme {
	s := runtime.NewScheme()
	if err := errors.Join(scheme.AddToScheme(s), metav1.AddMetaToScheme(s)); err != nil {
		panic(err)
	}
	return s
}()

// client never retries, and reads with apimachinery's decoders.
type client struct {
	t    *testing.T
	host string
	http *http.Client
}

func newClient(t *testing.T, config *rest.Config) *client {
	t.Helper()
	c, err := rest.HTTPClientFor(config)
	rig.Must(t, err)
	return &client{t, config.Host, c}
}

// get returns a response that lasts no longer than the test.
func (c *client) get(target, accept string) *http.Response {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), rig.Timeout)
	c.t.Cleanup(cancel)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.host+target, nil)
	rig.Must(c.t, err)
	req.Header.Set("Accept", accept)
	resp, err := c.http.Do(req)
	rig.Must(c.t, err)
	return resp
}

type answer struct {
	Code              int
	ContentType, Body string
}

func (c *client) answer(target, accept string) answer {
	c.t.Helper()
	resp := c.get(target, accept)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	rig.Must(c.t, err)
	return answer{resp.StatusCode, resp.Header.Get("Content-Type"), string(body)}
}

// decode reads an object of either encoding.
func decode(t *testing.T, raw []byte) *unstructured.Unstructured {
	t.Helper()
	o := new(unstructured.Unstructured)
	if json.Unmarshal(raw, &o.Object) == nil {
		return o
	}
	typed, kind, err := protobuf.NewSerializer(builtInTypes, builtInTypes).Decode(raw, nil, nil)
	rig.Must(t, err)
	o.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	rig.Must(t, err)
	o.SetGroupVersionKind(*kind)
	return o
}

// list reads pages of two, and returns the list's version.
func (c *client) list(path string, form api.Media) string {
	c.t.Helper()
	for token := ""; ; {
		var page meta.List = decode(c.t, []byte(c.answer(path+"?limit=2&continue="+url.QueryEscape(token), form.List).Body))
		if token = page.GetContinue(); token == "" {
			return page.GetResourceVersion()
		}
	}
}

type event struct {
	Type   string
	Object *unstructured.Unstructured
}

// subject is the object, or that of a Table's row.
func (e event) subject() *unstructured.Unstructured {
	if rows, _ := e.Object.Object["rows"].([]any); len(rows) > 0 {
		return &unstructured.Unstructured{Object: rows[0].(map[string]any)["object"].(map[string]any)}
	}
	return e.Object
}

func (e event) String() string {
	switch {
	case e.Type == "ERROR":
		return fmt.Sprint("ERROR ", e.Object.Object["code"])
	case e.Object.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true":
		return "end of the list"
	}
	return strings.TrimSpace(e.Type + " " + e.subject().GetName())
}

type watch struct {
	t           *testing.T
	name        string
	contentType string
	body        io.Closer
	read        func(*metav1.WatchEvent) error
}

func (c *client) watch(target string, form api.Media) *watch {
	c.t.Helper()
	resp := c.get(target, form.Watch) //nolint:bodyclose // The test's context does.
	wantOK(c.t, resp)
	w := &watch{t: c.t, name: target + " as " + form.Watch, contentType: resp.Header.Get("Content-Type"), body: resp.Body}
	if strings.HasPrefix(w.contentType, runtime.ContentTypeProtobuf) {
		frames := streaming.NewDecoder(protobuf.LengthDelimitedFramer.NewFrameReader(resp.Body), protobuf.NewRawSerializer(builtInTypes, builtInTypes))
		w.read = func(e *metav1.WatchEvent) error { _, _, err := frames.Decode(nil, e); return err }
	} else {
		lines := json.NewDecoder(resp.Body)
		w.read = func(e *metav1.WatchEvent) error { return lines.Decode(e) }
	}
	return w
}

// readAhead keeps a watch moving while the test does other things. In process
// there is no socket to hold its events.
func (w *watch) readAhead() *watch {
	var err error // set before frames is closed
	frames := make(chan metav1.WatchEvent, 1000)
	go func(read func(*metav1.WatchEvent) error) {
		defer close(frames)
		for {
			var frame metav1.WatchEvent
			if err = read(&frame); err != nil {
				return
			}
			frames <- frame
		}
	}(w.read)
	w.read = func(e *metav1.WatchEvent) error {
		var ok bool
		if *e, ok = <-frames; !ok {
			return err
		}
		return nil
	}
	return w
}

// next returns false at a clean end.
func (w *watch) next() (event, bool) {
	w.t.Helper()
	var frame metav1.WatchEvent
	err := w.read(&frame)
	if errors.Is(err, io.EOF) {
		return event{}, false
	}
	rig.Must(w.t, err)
	e := event{frame.Type, decode(w.t, frame.Object.Raw)}
	if rows, _ := e.Object.Object["rows"].([]any); len(rows) > 0 {
		cells := rows[0].(map[string]any)["cells"].([]any)
		cells[len(cells)-1] = "age" // It depends on when the row was made.
	}
	return e, true
}

// want reads as many events as are wanted, other than plain bookmarks. "END" is a
// clean end.
func (w *watch) want(want ...string) (events []event) {
	w.t.Helper()
	var got []string
	for len(got) < len(want) {
		e, ok := w.next()
		if !ok {
			got = append(got, "END")
			break
		}
		if e.String() != "BOOKMARK" {
			got, events = append(got, e.String()), append(events, e)
		}
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		w.t.Fatalf("%s: got %q, want %q", w.name, got, want)
	}
	return events
}
