package steadywatch

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/proxy"
	"github.com/steadywatch/steadywatch/internal/support/health"
)

// HealOptions configures a [Healer]. The zero value suits an informer.
type HealOptions struct {
	// MaxMemory is how many bytes may be spent on remembering the bodies that the
	// client has seen. With those, lost changes reach it as the net difference. By
	// default only each object's key, UID and version are remembered, in about 100
	// bytes. The client then gets a 410, and an informer lists again.
	MaxMemory int64

	// Expect names resources, as kubectl spells them, that the program must watch
	// while they are served. /livez fails if a watch of one is not opened within
	// AbandonAfter, is abandoned, or is not healed. Nothing is expected of a standby
	// whose leader election uses [Healer.Config].
	Expect []string

	// AbandonAfter is how long a watch may stay closed, or an expected one take to
	// open, while its resource is served. Then it is logged and counted as abandoned.
	// The default is 90 s, and the least is 1 s.
	AbandonAfter time.Duration

	// RetryFor is how long a list or discovery is retried before the program gets the
	// failure. The default is 15 s, and the least is 1 s. A watch has no such limit.
	RetryFor time.Duration

	// MaxSilence, AuditEvery and Logger are as in [Options]. A watch is audited if its
	// client has listed through the Healer.
	MaxSilence time.Duration
	AuditEvery time.Duration
	Logger     *slog.Logger
}

// Healer keeps the lists and watches of a client-go or controller-runtime program
// from failing, with no change to it but its configuration. To the program, a
// watch opens at the first try and lasts as long as it asked.
type Healer proxy.Healer

// NewHealer returns a Healer with a [Cluster] of its own. See [Cluster.NewHealer].
func NewHealer(cfg *rest.Config, opts HealOptions) (*Healer, error) {
	c, err := NewCluster(cfg, ClusterOptions{MaxSilence: opts.MaxSilence})
	if err != nil {
		return nil, err
	}
	return c.NewHealer(opts)
}

// NewHealer reads the files that the configuration names, and does not wait for
// the server. The Healer must be closed.
func (c *Cluster) NewHealer(opts HealOptions) (*Healer, error) {
	cluster, err := c.inner()
	if err != nil {
		return nil, err
	}
	config := proxy.Config{
		Cluster:       cluster,
		MaxMemory:     opts.MaxMemory,
		AbandonAfter:  cmp.Or(opts.AbandonAfter, proxy.DefaultAbandonAfter),
		RetryFor:      cmp.Or(opts.RetryFor, proxy.DefaultRetryFor),
		MaxSilence:    cmp.Or(opts.MaxSilence, cluster.MaxSilence),
		MaxSilenceSet: cluster.MaxSilenceSet || opts.MaxSilence != 0,
		AuditEvery:    cmp.Or(opts.AuditEvery, stream.DefaultAuditEvery),
		Logger:        cmp.Or(opts.Logger, slog.Default()),
	}
	if config.MaxMemory < 0 {
		return nil, fmt.Errorf("MaxMemory is %d, and must not be negative", config.MaxMemory)
	}
	config.Expect, err = discovery.ParseAll(opts.Expect)
	if err := cmp.Or(
		atLeast("AbandonAfter", config.AbandonAfter, proxy.LeastAbandonAfter),
		atLeast("RetryFor", config.RetryFor, proxy.LeastRetryFor),
		atLeast("MaxSilence", config.MaxSilence, stream.LeastMaxSilence), err,
	); err != nil {
		return nil, err
	}
	h, err := proxy.New(config)
	return (*Healer)(h), err
}

func (h *Healer) core() *proxy.Healer { return (*proxy.Healer)(h) }

// Config returns a copy of the configuration to use in place of the original.
// Lists, watches and discovery go through the Healer, with the original's
// credentials; all other requests go to the server as before. A copy may set
// Impersonate, but one with other credentials needs a Healer of its own.
//
// With [ClusterOptions.Reload], the other requests get the present credentials too,
// except those for exec, attach and port-forward.
func (h *Healer) Config() *rest.Config {
	config := rest.CopyConfig(h.core().Upstream())
	config.Wrap(h.core().Wrapper())
	return config
}

// Status returns the program's open watches, the lists that are being retried,
// and the expected watches that it has abandoned. Each is Live until it fails.
// An entry that is [Unprotected] always has an Err, and is Live unless Expect makes
// it fail /readyz.
func (h *Healer) Status() []Status {
	var all []Status
	for _, p := range h.core().Problems() {
		status := statusOf(p.Status)
		if status.State = Unprotected; p.Abandoned {
			status.State = Abandoned
		}
		all = append(all, status)
	}
	for _, s := range h.core().Status() {
		all = append(all, statusOf(s))
	}
	return all
}

// Stats returns the counts of each resource that the program has watched, by
// name. Events are those that were passed on to it.
func (h *Healer) Stats() []Stats {
	all := statsOf(h.core().Counters())
	for i, s := range all {
		all[i].Events = map[EventType]uint64{Added: s.Events[Added], Modified: s.Events[Modified], Deleted: s.Events[Deleted]}
	}
	return all
}

// Unprotected counts, by cause, the watches that were passed on unhealed and the
// clients that did not get through. The causes are a short, fixed list of words,
// such as "encoding" and "no-request".
func (h *Healer) Unprotected() map[string]uint64 { return h.core().Unprotected() }

// Handler serves the routes of [Watcher.Handler]. /livez fails while an expected
// watch is abandoned or not healed, while the credential plugin hangs, and after Close.
func (h *Healer) Handler() http.Handler {
	problems := func() (all []string) {
		if h.core().Closed() {
			return []string{"the healer is closed"}
		}
		for _, p := range h.core().Problems() {
			if p.FailsLivez {
				all = append(all, p.Err.Error())
			}
		}
		return append(all, h.core().Cluster().Problems()...)
	}
	return health.Handler(problems, func() []health.Stream { return healthOf(h.Status()) })
}

// Close ends the program's lists and watches, and later ones fail. It always
// returns nil.
func (h *Healer) Close() error {
	h.core().Close()
	return nil
}
