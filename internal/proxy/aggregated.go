package proxy

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// origin says what serves a resource. kube-apiserver always answers a list with a list, so anything
// else is a fault to retry. An aggregated API may answer as it likes, and its answer is the client's.
type origin int

const (
	unknownOrigin   origin = iota // the whole server is failing, or it has not been asked
	apiServer                     // the resource is built in, or has a CRD
	aggregatedAPI                 // it can be watched, or its discovery fails
	aggregatedLists               // it cannot be watched
	unlisted                      // discovery lacks it
)

func (o origin) isAggregated() bool { return o >= aggregatedAPI }

// How long an origin is remembered.
var originLasts = map[origin]time.Duration{
	apiServer: time.Hour, aggregatedAPI: time.Minute, aggregatedLists: time.Minute, unlisted: 5 * time.Second,
}

// originOfGroup returns what a group's name tells. Groups under k8s.io need the approval of Kubernetes,
// and those for metrics are the aggregated ones among them.
func originOfGroup(group string) origin {
	switch {
	case strings.HasSuffix("."+group, ".metrics.k8s.io"):
		return aggregatedLists
	case !strings.Contains(group, "."), strings.HasSuffix(group, ".k8s.io"):
		return apiServer
	}
	return unknownOrigin
}

// origins remembers what discovery has told. The zero value is empty.
type origins struct {
	mu        sync.Mutex
	searches  map[schema.GroupVersionResource]*originSearch
	notBefore time.Time // of the next search, after one has failed
}

type originSearch struct {
	done   chan struct{}
	origin origin    // unknown until done
	until  time.Time // zero until done
}

// knownOrigin asks the server nothing.
func (h *Healer) knownOrigin(resource schema.GroupVersionResource) origin {
	if o := originOfGroup(resource.Group); o != unknownOrigin {
		return o
	}
	h.origins.mu.Lock()
	defer h.origins.mu.Unlock()
	if s := h.origins.searches[resource]; s != nil && time.Now().Before(s.until) {
		return s.origin
	}
	return unknownOrigin
}

// findOrigin is for after an answer that kube-apiserver would not give if all were well. Requests for
// one resource share a search.
func (h *Healer) findOrigin(ctx context.Context, selection api.Selection) origin {
	resource, all := selection.Resource.GroupVersionResource, &h.origins
	if o := h.knownOrigin(resource); o != unknownOrigin {
		return o
	}
	all.mu.Lock()
	s := all.searches[resource]
	first := s == nil || !s.until.IsZero()
	if first && (time.Now().Before(all.notBefore) || len(resource.String()) > maxSelection) {
		all.mu.Unlock()
		return unknownOrigin
	}
	if first {
		if all.searches == nil || len(all.searches) >= maxCounted {
			all.searches = map[schema.GroupVersionResource]*originSearch{}
		}
		s = &originSearch{done: make(chan struct{})}
		all.searches[resource] = s
	}
	all.mu.Unlock()

	if first {
		o, err := h.askOrigin(ctx, resource, selection.Extra.Header)
		all.mu.Lock()
		s.origin, s.until = o, time.Now().Add(max(originLasts[o], api.RetryAfter(err)))
		if o == unknownOrigin && ctx.Err() == nil {
			all.notBefore = time.Now().Add(max(outageMemory, api.RetryAfter(err)))
		}
		all.mu.Unlock()
		close(s.done)
	}
	select {
	case <-s.done:
		return s.origin
	case <-ctx.Done():
		return unknownOrigin
	}
}

// askOrigin first sees whether the server itself works. If so, a failure is that of the group.
func (h *Healer) askOrigin(ctx context.Context, resource schema.GroupVersionResource, header http.Header) (origin, error) {
	get := func(path string, read func(io.Reader) error) error {
		h.client.Budget().Spend()
		return h.client.Get(ctx, api.Request{Path: path, Accept: runtime.ContentTypeJSON, Header: header}, checkTimeout, func(resp *api.Response) error {
			return read(io.LimitReader(resp.Body, maxDocument))
		})
	}
	err := get("/version", func(body io.Reader) error { _, err := io.ReadFull(body, make([]byte, 1)); return err })
	if err != nil && !isRefusal(err) {
		return unknownOrigin, err
	}

	var listed metav1.APIResourceList
	err = get(api.GroupVersionPath(resource.GroupVersion()), func(body io.Reader) error {
		_ = json.NewDecoder(body).Decode(&listed) // Another answer lists no resource.
		return nil
	})
	i := slices.IndexFunc(listed.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource })
	switch cause := api.CauseOf(err); {
	case cause == api.ServerError, cause == api.Stalled:
		return aggregatedAPI, err
	case err != nil && !isRefusal(err):
		return unknownOrigin, err
	case i < 0:
		return unlisted, nil
	case listed.APIResources[i].StorageVersionHash != "":
		// The server gives one for a CRD. An aggregated API that does is built as kube-apiserver is.
		// https://github.com/kubernetes/apiextensions-apiserver/blob/v0.34.3/pkg/apiserver/customresource_discovery_controller.go#L134
		return apiServer, nil
	case slices.Contains(listed.APIResources[i].Verbs, "watch"):
		return aggregatedAPI, nil
	}
	return aggregatedLists, nil
}
