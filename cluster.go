package steadywatch

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube"
	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// ClusterOptions configures a [Cluster]. The zero value is ready to use.
type ClusterOptions struct {
	// MaxSilence sets the time limits of what is shared: pings, dials and
	// discovery. It is also the default MaxSilence of the Cluster's Watchers and
	// Healers: see [Options.MaxSilence], also for what it costs to set one. The
	// default is 30 s, and the least is 2 s.
	MaxSilence time.Duration

	// Reload returns the configuration as it is now, for example by loading the
	// kubeconfig again. The Cluster takes only its credentials and its certificate
	// authority, and only if it names the same server. Otherwise, and after an error,
	// it keeps the old ones, and the error of a refused request says why.
	//
	// Reload is called before requests and while credentials are refused, at most four
	// times a second and never concurrently. It must return quickly. By default only
	// the files that the configuration names are read again.
	Reload func() (*rest.Config, error)
}

// Cluster lets Watchers and Healers share connections to one API server, discovery,
// a limit of 100 lists and retries a second, and a budget of 40 requests a minute for
// streams that are idle or keep failing. A Healer does not delay its client's first
// attempts. A Cluster is safe for concurrent use.
//
// A Cluster needs no Close. It has connections only while one of its Watchers runs
// or one of its Healers is open, and stopping one of these does not affect the others.
type Cluster struct{ handle }

type handle = kube.Handle

// NewCluster checks its arguments. It does no I/O and starts nothing.
//
// The Cluster makes its own connections from cfg, and ignores cfg's Timeout, QPS
// and content type.
func NewCluster(cfg *rest.Config, opts ClusterOptions) (*Cluster, error) {
	if _, err := api.ServerURL(cfg); err != nil {
		return nil, err
	}
	c := new(Cluster)
	inner := kube.Of(&c.handle)
	inner.Config, inner.MaxSilence = rest.CopyConfig(cfg), cmp.Or(opts.MaxSilence, stream.DefaultMaxSilence)
	inner.MaxSilenceSet = opts.MaxSilence != 0
	inner.Reload = opts.Reload
	if err := atLeast("MaxSilence", inner.MaxSilence, stream.LeastMaxSilence); err != nil {
		return nil, err
	}
	return c, nil
}

// inner fails for a Cluster that [NewCluster] did not make.
func (c *Cluster) inner() (*kube.Cluster, error) {
	if c == nil || kube.Of(c).Config == nil {
		return nil, errors.New("the cluster is nil or empty: make it with NewCluster")
	}
	return kube.Of(c), nil
}

func atLeast(option string, value, least time.Duration) error {
	if value < least {
		return fmt.Errorf("%s is %v, and must be at least %v", option, value, least)
	}
	return nil
}
