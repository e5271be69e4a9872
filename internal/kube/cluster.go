// Package kube holds what all users of one API server share: the client, with its
// connections and its request budget, discovery, and the monitor.
package kube

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/kube/monitor"
)

// Cluster has one [Connection] while it has users, and holds nothing otherwise.
// Its exported fields must not change after the first Connect.
type Cluster struct {
	Config     *rest.Config
	Reload     func() (*rest.Config, error) // nil without one
	MaxSilence time.Duration                // sets the time limits of pings, dials and discovery

	// MaxSilenceSet says that the user chose MaxSilence. Only the default may grow to save requests.
	MaxSilenceSet bool

	mu      sync.Mutex
	users   int
	current Connection
}

// Connection is a cluster's client, discovery and monitor. A user must not close them.
type Connection struct {
	Client    *api.Client
	Discovery *discovery.Cache
	Monitor   *monitor.Monitor
}

// Connect adds a user, who must call release when all its requests have ended. The
// first user reads the files that Config names, and the last one closes everything.
// Connect sends no request.
func (c *Cluster) Connect() (_ Connection, release func(), _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users == 0 {
		client, err := api.NewLogin(c.Config, c.Reload, c.MaxSilence).NewClient(c.MaxSilence)
		if err != nil {
			return Connection{}, nil, err
		}
		// Discovery works for all users, so the context of one must not end it.
		c.current = Connection{
			Client: client, Discovery: discovery.NewCache(context.Background(), client, max(c.MaxSilence/3, time.Second)),
			Monitor: monitor.New(client, c.MaxSilence),
		}
	}
	c.users++
	return c.current, sync.OnceFunc(c.release), nil
}

func (c *Cluster) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users--; c.users == 0 {
		c.current.Monitor.Close()
		c.current.Discovery.Close()
		c.current.Client.Close()
		c.current = Connection{}
	}
}

// Handle is embedded in the public Cluster. It adds no exported name to that type,
// and lets [Of] reach the cluster inside.
type Handle struct{ inner Cluster }

func (h *Handle) cluster() *Cluster { return &h.inner }

// Of returns the cluster inside a *steadywatch.Cluster.
func Of(public interface{ cluster() *Cluster }) *Cluster { return public.cluster() }
