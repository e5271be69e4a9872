//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/test/controlplane"
)

const (
	idleStreams = 200
	idleWindow  = time.Minute
)

// idleCost measures the server, under streams to which nothing happens.
func idleCost(ctx context.Context, w io.Writer, plane *controlplane.ControlPlane) error {
	config := plane.Config()
	// Each client gets a connection of its own, as it would in a process of its own.
	config.Dial = new(net.Dialer).DialContext
	groups := []struct {
		name   string
		follow func(ctx context.Context, synced func()) error
	}{
		{"informers", func(ctx context.Context, synced func()) error {
			informer := coreinformers.NewSecretInformer(kubernetes.NewForConfigOrDie(config), "default", 0, nil)
			go func() { <-informer.HasSyncedChecker().Done(); synced() }()
			informer.RunWithContext(ctx)
			return nil
		}},
		{"steadywatch streams", func(ctx context.Context, synced func()) error {
			w, err := steadywatch.New(config, steadywatch.Options[corev1.Secret]{Resources: []string{"secrets"}, Namespaces: []string{"default"}, SendSynced: true})
			if err != nil {
				return err
			}
			return w.Run(ctx, func(context.Context, steadywatch.Event[corev1.Secret]) error { synced(); return nil })
		}},
	}
	window := func() string {
		began := cpuTime(plane.APIServerPID())
		time.Sleep(idleWindow)
		return digits(1000 * float64(cpuTime(plane.APIServerPID())-began) / float64(idleWindow))
	}

	row(w, "\n| Idle on kube-apiserver "+controlplane.Version(), "The server's millicores")
	row(w, "|---", "--:")
	time.Sleep(10 * time.Second) // It has work left from its start.
	row(w, "| no client", window())
	for _, group := range groups {
		ctx, cancel := context.WithCancel(ctx)
		var running sync.WaitGroup
		var synced atomic.Int32
		for range idleStreams {
			running.Go(func() { _ = group.follow(ctx, func() { synced.Add(1) }) }) // One that fails is not counted.
			time.Sleep(50 * time.Millisecond)
		}
		time.Sleep(5 * time.Second)
		used := window()
		cancel()
		running.Wait()
		if synced.Load() != idleStreams {
			return fmt.Errorf("%d lists for %d %s", synced.Load(), idleStreams, group.name)
		}
		row(w, fmt.Sprintf("| %d %s", idleStreams, group.name), used)
	}
	return nil
}
