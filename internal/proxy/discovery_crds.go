package proxy

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/proxy/shown"
)

const (
	// learnTimeout is how long an answer of discovery may wait for the proxy to learn what it must have.
	learnTimeout = time.Second

	// newCRDAge is the age up to which a CRD may be missing from a group that discovery has, for a client
	// that was not shown it. An older one is missing only with its group, as when an API server starts.
	newCRDAge = 5 * time.Minute
)

// learnResources finds out what a client that starts during a lag has not been shown yet.
func (d *clientDiscovery) learnResources(ctx context.Context, answer *heldAnswer) {
	if d.doc.Core {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, learnTimeout)
	defer cancel()
	// Kopf reads the older form, and only once. client-go asks again for what it misses.
	if d.doc.IsRoot() && !d.doc.Aggregated && answer.code == http.StatusOK && d.healer.crdLists.due(d.user) {
		d.learnCRDs(ctx, answer)
	}
	for _, searched := range d.healer.firstSearches {
		select {
		case <-searched:
		case <-ctx.Done():
		}
	}
}

func (d *clientDiscovery) learnCRDs(ctx context.Context, root *heldAnswer) {
	h := d.healer
	h.client.Budget().Spend()
	crds, err := h.discovery.CRDNames(ctx, d.selection.Extra.Header, learnTimeout)
	if isRefusal(err) || api.RetryAfter(err) > 0 {
		h.crdLists.postpone(d.user)
	}
	groups, _ := discovery.ParseAnswer(root.body) // What is not understood is not checked either.
	for _, crd := range crds {
		if time.Since(crd.Created) < newCRDAge || !groups.Has(crd.Resource.WithVersion("")) {
			h.shown.Defined(d.user, crd.Resource.String(), discovery.CRD{Unknown: true}, false)
		}
	}
}

// crdLists limits how often the CRDs are listed for each user. The zero value has listed none.
type crdLists struct {
	mu    sync.Mutex
	users map[shown.User]*rate.Limiter
}

func (l *crdLists) due(user shown.User) bool {
	const burst, maxUsers = 3, 100 // The burst is for a program that starts again at once.
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.users[user] == nil {
		if l.users == nil || len(l.users) >= maxUsers {
			l.users = map[shown.User]*rate.Limiter{}
		}
		l.users[user] = rate.NewLimiter(rate.Every(time.Minute), burst)
	}
	return l.users[user].Allow()
}

// postpone is for a user whose list was refused.
func (l *crdLists) postpone(user shown.User) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.users[user] = rate.NewLimiter(rate.Every(time.Hour), 1)
	l.users[user].Allow()
}

// lagsBehindCRD reports whether the failure of a list or a watch is a 404 that contradicts a CRD which the
// client has just been shown. Each API server learns of a CRD by itself.
func (h *Healer) lagsBehindCRD(ctx context.Context, c *clientRequest, failure *api.Error) bool {
	if failure.Cause != api.NotFound {
		return false
	}
	s, user := &c.selection, userOf(c)
	versions, ok := h.shown.JustDefined(user, resourceOf(c))
	if !ok {
		return false
	}
	crd, err := h.readCRD(ctx, s)
	if err != nil {
		return slices.Contains(versions, s.Resource.Version)
	}
	if len(crd.Versions) == 0 && !crd.Pending {
		h.shown.Defined(user, resourceOf(c).String(), crd, false) // It is gone.
	}
	return slices.Contains(crd.Versions, s.Resource.Version) && (s.Namespace == "" || !crd.ClusterScoped)
}

// readCRD reads the CRD of a selection, as its user.
func (h *Healer) readCRD(ctx context.Context, s *api.Selection) (discovery.CRD, error) {
	h.client.Budget().Spend()
	return h.discovery.ReadCRD(ctx, s.Resource.GroupResource(), s.Extra.Header, checkTimeout)
}
