package proxy

import (
	"cmp"
	"maps"
	"slices"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
)

// activity is a request that the Healer is working on.
type activity struct {
	status  func() stream.Status
	request bool // not a watch: it shows only while it is failing
}

// streamsPerConn is how many requests one connection to kube-apiserver carries.
// https://github.com/kubernetes/apiserver/blob/v0.37.4/pkg/server/secure_serving.go#L200
const streamsPerConn = 100

func (h *Healer) register(a *activity) (unregister func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.active[a] = struct{}{}
	h.manyConns = h.manyConns || !a.request && len(h.active) > streamsPerConn // Many lists may come again soon.
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.active, a)
		if h.manyConns && len(h.active) == 0 {
			h.manyConns = false
			h.client.Redial(0) // The extra connections would stay open, and idle.
		}
	}
}

// Status returns the open watches and the requests that are being retried, by
// name. Watches come and go all the time, so each is live until it has failed.
func (h *Healer) Status() []stream.Status {
	h.mu.Lock()
	active := slices.Collect(maps.Keys(h.active))
	h.mu.Unlock()
	var all []stream.Status
	for _, a := range active {
		s := a.status()
		if s.Live = s.Err == nil; !a.request || !s.Live {
			all = append(all, s)
		}
	}
	slices.SortFunc(all, byName)
	return all
}

func byName(a, b stream.Status) int { return cmp.Compare(a.Name, b.Name) }

// Closed reports whether Close has been called.
func (h *Healer) Closed() bool { return h.ctx.Err() != nil }

// warnMemoryFull says, now and then, that the memory for healing has run out.
func (h *Healer) warnMemoryFull(name string, left stream.Memory) {
	h.memoryWarnings.Do(func() {
		h.config.Logger.Warn("no memory is left for healing; a 410 will reach the client", "stream", name, "limit", h.config.MaxMemory, "audited", left > stream.Position)
	})
}
