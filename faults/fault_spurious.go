package faults

import (
	"bufio"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/faults/internal/frame"
)

// SpuriousChanges sends n MODIFIED events for one of a watch's objects, which has not
// changed. They all have the version after the watch's position. So a fault that needs
// changes can hit a quiet watch, with no write to the cluster. A watch that has no
// object or no position is not hit.
func SpuriousChanges(n int) Fault {
	atLeast(1, n, "SpuriousChanges")
	return Fault{name: "spurious-changes", hits: isWatch, onResponse: ifDecodable(func(x *exchange, in *Injection) error {
		e, ok := x.asNextChange(x.firstObject(""), watch.Modified)
		if !ok || !x.fire(in) {
			return nil
		}
		for range n {
			if err := x.deliver(arrival{event: e, at: time.Now()}); err != nil {
				return err
			}
		}
		return nil
	})}
}

// asNextChange gives a change the version after the watch's position, if there is one.
func (x *exchange) asNextChange(e frame.Event, t watch.EventType) (frame.Event, bool) {
	position, err := strconv.ParseUint(x.position, 10, 64)
	if err != nil || !e.IsChange() {
		return e, false
	}
	return x.codec.Rewrite(e, t, strconv.FormatUint(position+1, 10))
}

// firstObject returns the ADDED of the object with that name, or of any. It makes the client's
// watch again with no version, so the event has the form that the client expects.
func (x *exchange) firstObject(name string) (e frame.Event) {
	fields := x.record.Query.Get("fieldSelector")
	if name != "" {
		fields = strings.TrimPrefix(fields+",metadata.name="+name, ",")
	}
	r := x.out.Clone(x.out.Context())
	r.URL.RawQuery = url.Values{
		"watch": {"true"}, "timeoutSeconds": {"1"}, "fieldSelector": {fields},
		"labelSelector": {x.record.Query.Get("labelSelector")}, "includeObject": x.record.Query["includeObject"],
	}.Encode()
	response, err := x.proxy.upstream.requests.RoundTrip(r)
	if err != nil {
		return e
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusOK {
		e, _ = x.codec.ReadEvent(bufio.NewReader(response.Body)) // without a whole event, it has no type
	}
	return e
}
