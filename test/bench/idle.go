//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	corev1 "k8s.io/api/core/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/test/controlplane"
)

// An idleClient follows the Secrets of some namespaces until ctx ends. It calls synced
// once for each.
type idleClient func(ctx context.Context, config *rest.Config, namespaces []string, synced func()) error

// idleGroup is one row: so many streams, on a server of their own.
type idleGroup struct {
	label   string
	streams int
	follow  idleClient

	plane    *process // etcd runs inside it
	server   planeAddress
	synced   atomic.Int64
	requests atomic.Int64
}

// idleCost measures the server, under streams to which nothing happens. All rows are
// measured at once, so the machine is the same for them.
func (b *bench) idleCost(ctx context.Context, w io.Writer) error {
	groups := []*idleGroup{{label: "no client"}, {label: "no client, again"}}
	for _, n := range []int{10, 200, 2000} {
		groups = append(groups,
			&idleGroup{label: fmt.Sprint(n, " informers"), streams: n, follow: idleInformers},
			&idleGroup{label: fmt.Sprint(n, " streams"), streams: n, follow: idleStreams})
	}
	groups = append(groups,
		&idleGroup{label: "200 informers, each on its own", streams: 200, follow: separately(idleInformers)},
		&idleGroup{label: "200 streams, each on its own", streams: 200, follow: separately(idleStreams)})
	for _, g := range groups {
		var err error
		if g.plane, err = start(nil, "/proc/self/exe", "-plane"); err != nil {
			return err
		}
		defer g.plane.stop(time.Minute)
		if err := json.UnmarshalDecode(g.plane.out, &g.server); err != nil {
			return fmt.Errorf("start a control plane: %w", err)
		}
	}

	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	for _, g := range groups {
		if g.follow != nil {
			running.Go(func() { cancel(g.run(ctx)) })
		}
	}
	for deadline, i := time.Now().Add(timeout), 0; i < len(groups); {
		if g := groups[i]; g.synced.Load() >= int64(g.streams) {
			i++
		} else if time.Sleep(100 * time.Millisecond); ctx.Err() != nil || time.Now().After(deadline) {
			return errors.Join(fmt.Errorf("%s: only %d have synced", g.label, g.synced.Load()), context.Cause(ctx))
		}
	}
	log.Printf("all have synced; measuring for %v", b.idleWindow)
	time.Sleep(min(b.idleWindow/4, 75*time.Second)) // The first bookmarks come after a minute.

	before := make([]idleUsage, len(groups))
	for i, g := range groups {
		before[i] = g.usage()
	}
	time.Sleep(b.idleWindow)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	row(w, fmt.Sprintf("\n| Idle for %v on %s", b.idleWindow, controlplane.Version()), "kube-apiserver, millicores", "etcd, millicores", "Requests a minute")
	row(w, "|---", "--:", "--:", "--:")
	millicores := func(d time.Duration) string { return digits(1000 * float64(d) / float64(b.idleWindow)) }
	for i, g := range groups {
		now := g.usage()
		row(w, "| "+g.label, millicores(now.apiserver-before[i].apiserver), millicores(now.etcd-before[i].etcd),
			fmt.Sprintf("%.1f", float64(now.requests-before[i].requests)/b.idleWindow.Minutes()))
	}
	return nil
}

type idleUsage struct {
	apiserver, etcd time.Duration
	requests        int64
}

func (g *idleGroup) usage() idleUsage {
	return idleUsage{cpuTime(g.server.APIServerPID), cpuTime(g.plane.cmd.Process.Pid), g.requests.Load()}
}

func (g *idleGroup) run(ctx context.Context) error {
	config, err := clientcmd.BuildConfigFromFlags("", g.server.Kubeconfig)
	if err != nil {
		return err
	}
	config.QPS = -1
	config.Dial = new(net.Dialer).DialContext // Without it, all of client-go's clients share their connections.
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return counted{next, &g.requests} })
	var namespaces []string
	for i := range g.streams {
		namespaces = append(namespaces, fmt.Sprint("idle-", i))
	}
	return g.follow(ctx, config, namespaces, func() { g.synced.Add(1) })
}

type counted struct {
	next     http.RoundTripper
	requests *atomic.Int64
}

func (c counted) RoundTrip(r *http.Request) (*http.Response, error) {
	c.requests.Add(1)
	return c.next.RoundTrip(r)
}

func idleInformers(ctx context.Context, config *rest.Config, namespaces []string, synced func()) error {
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	var running sync.WaitGroup
	for _, namespace := range namespaces {
		informer := coreinformers.NewSecretInformer(client, namespace, 0, nil)
		running.Go(func() { informer.RunWithContext(ctx) })
		select { // Together, they would each dial.
		case <-informer.HasSyncedChecker().Done():
			synced()
		case <-ctx.Done():
		}
	}
	running.Wait()
	return ctx.Err()
}

func idleStreams(ctx context.Context, config *rest.Config, namespaces []string, synced func()) error {
	w, err := steadywatch.New(config, steadywatch.Options[corev1.Secret]{
		Resources: []string{"secrets"}, Namespaces: namespaces, SendSynced: true,
		Logger: slog.New(failuresOnly{slog.Default().Handler()}),
	})
	if err != nil {
		return err
	}
	return w.Run(ctx, func(context.Context, steadywatch.Event[corev1.Secret]) error { synced(); return nil })
}

// failuresOnly leaves out the warnings that the namespaces do not exist.
type failuresOnly struct{ slog.Handler }

func (h failuresOnly) Handle(ctx context.Context, r slog.Record) error {
	if r.Message != "stream is not live" {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}

// separately gives each namespace a client of its own, as if each were in its own process.
func separately(follow idleClient) idleClient {
	return func(ctx context.Context, config *rest.Config, namespaces []string, synced func()) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		var running sync.WaitGroup
		for _, namespace := range namespaces {
			running.Go(func() { cancel(follow(ctx, config, []string{namespace}, synced)) })
			time.Sleep(100 * time.Millisecond)
		}
		running.Wait()
		return context.Cause(ctx)
	}
}

type planeAddress struct {
	Kubeconfig   string
	APIServerPID int
}

// servePlane runs a control plane until standard input ends. The process then does
// nothing else, so its CPU time is etcd's.
func servePlane(ctx context.Context) error {
	plane, err := controlplane.Start(ctx, controlplane.Options{})
	if err != nil {
		return err
	}
	if err = json.MarshalWrite(os.Stdout, planeAddress{plane.Kubeconfig(), plane.APIServerPID()}); err == nil {
		_, err = io.Copy(io.Discard, os.Stdin)
	}
	return errors.Join(err, plane.Close())
}
