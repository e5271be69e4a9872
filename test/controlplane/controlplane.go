// Package controlplane runs a real kube-apiserver on a real etcd, on loopback,
// for tests. It owns the binaries, the processes and their credentials.
//
// There is no controller, scheduler or kubelet: objects stay as they were
// written. etcd runs inside the calling process, and on Linux the apiserver dies
// with that process however it ends.
//
// A package of tests usually shares one [ControlPlane], started in TestMain, and
// gives each test a [ControlPlane.Namespace]. A test that stops the server or
// rewrites its history takes its own from [New].
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// Options configures a control plane. The zero value is ready to use.
type Options struct {
	// Version is a Kubernetes minor version, such as "1.30". The default is
	// [Version].
	Version string

	// Flags go to kube-apiserver after its usual ones, which they override.
	Flags []string

	// ProgressNotify is how often etcd tells the apiserver's caches its revision
	// while nothing changes. The default is etcd's own, ten minutes.
	ProgressNotify time.Duration

	// EtcdRequestBytes is the largest write that etcd takes. The default is etcd's
	// own, 1.5 MiB.
	EtcdRequestBytes uint

	// EventsEtcd keeps Events in an etcd of their own, as large clusters do.
	EventsEtcd bool
}

// ControlPlane is one kube-apiserver and its etcd. Methods that stop or start a
// server must not be called at the same time as each other; all others may be.
type ControlPlane struct {
	// The clients have every right and no rate limit.
	Client   kubernetes.Interface
	Dynamic  dynamic.Interface
	Metadata metadata.Interface

	dir        string
	etcd       *etcd
	eventsEtcd *etcd // or nil
	apiserver  *apiserver
}

// Start returns a control plane that is ready for requests. The context bounds
// only the start; the caller must Close it.
func Start(ctx context.Context, opts Options) (*ControlPlane, error) {
	if _, err := lockServer(); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "steadywatch-controlplane-")
	if err != nil {
		return nil, err
	}
	c := &ControlPlane{dir: dir}
	if err := c.start(ctx, opts); err != nil {
		return nil, errors.Join(fmt.Errorf("start a control plane: %w", err), c.Close())
	}
	return c, nil
}

// New starts a control plane that lasts as long as the test.
func New(tb testing.TB, opts Options) *ControlPlane {
	tb.Helper()
	c, err := Start(tb.Context(), opts)
	testkit.Must(tb, err)
	tb.Cleanup(func() { testkit.Must(tb, c.Close()) })
	return c
}

func (c *ControlPlane) start(ctx context.Context, opts Options) error {
	binary, err := find(ctx, "kube-apiserver", opts.Version)
	if err != nil {
		return err
	}
	c.etcd = &etcd{dir: filepath.Join(c.dir, "etcd"), progressNotify: opts.ProgressNotify, requestBytes: opts.EtcdRequestBytes}
	if err := c.etcd.start(ctx); err != nil {
		return err
	}
	if opts.EventsEtcd {
		c.eventsEtcd = &etcd{dir: filepath.Join(c.dir, "events-etcd")}
		if err := c.eventsEtcd.start(ctx); err != nil {
			return err
		}
		opts.Flags = append([]string{"--etcd-servers-overrides=/events#" + c.eventsEtcd.url()}, opts.Flags...)
	}
	if c.apiserver, err = newAPIServer(binary, c.dir, c.etcd.url(), opts.Flags); err != nil {
		return err
	}
	if err := c.apiserver.start(ctx); err != nil {
		return err
	}
	quiet := c.Config()
	quiet.WarningHandler = rest.NoWarnings{}
	// The server has answered with this configuration, so none of these can fail.
	c.Client = kubernetes.NewForConfigOrDie(quiet)
	c.Dynamic = dynamic.NewForConfigOrDie(quiet)
	c.Metadata = metadata.NewForConfigOrDie(quiet)
	return WriteKubeconfig(c.Kubeconfig(), c.apiserver.admin)
}

// Close stops both servers and removes their files.
func (c *ControlPlane) Close() error {
	if c.apiserver != nil {
		c.apiserver.stop()
		c.apiserver.port.release()
	}
	for _, e := range []*etcd{c.etcd, c.eventsEtcd} {
		if e != nil {
			e.stop()
			e.port.release()
		}
	}
	return os.RemoveAll(c.dir)
}

// Config returns a new copy of the administrator's configuration. It
// authenticates with a bearer token, so it also works through a proxy.
func (c *ControlPlane) Config() *rest.Config { return rest.CopyConfig(c.apiserver.admin) }

// Kubeconfig returns the path of a file that says the same as Config.
func (c *ControlPlane) Kubeconfig() string { return filepath.Join(c.dir, "kubeconfig") }

// StopAPIServer kills the apiserver, as a crash would. etcd keeps running.
func (c *ControlPlane) StopAPIServer() { c.apiserver.stop() }

// StartAPIServer starts it again on the same address, and waits until it is ready.
func (c *ControlPlane) StartAPIServer(ctx context.Context) error { return c.apiserver.start(ctx) }

// RestartAPIServer empties the watch caches: afterwards, a watch from before the
// last write gets a 410.
func (c *ControlPlane) RestartAPIServer(ctx context.Context) error {
	c.StopAPIServer()
	return c.StartAPIServer(ctx)
}

// APIServerPID returns the id of the running API server's process.
func (c *ControlPlane) APIServerPID() int { return c.apiserver.process.cmd.Process.Pid }
