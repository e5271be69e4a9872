//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/steadywatch/steadywatch/internal/testkit/sample"
	"github.com/steadywatch/steadywatch/test/bench/load"
	"github.com/steadywatch/steadywatch/test/controlplane"
)

const realPods = 2000

func (b *bench) onRealServer(ctx context.Context, w io.Writer) (err error) {
	if b.only.MatchString("idle") {
		if err := b.idleCost(ctx, w); err != nil {
			return err
		}
	}
	if !b.only.MatchString("real") {
		return nil
	}
	plane, err := controlplane.Start(ctx, controlplane.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, plane.Close()) }()
	return b.realClients(ctx, w, plane)
}

// realClients has each client list alone, and then all follow the same writes.
func (b *bench) realClients(ctx context.Context, w io.Writer, plane *controlplane.ControlPlane) error {
	want, err := createPods(ctx, plane)
	if err != nil {
		return err
	}
	var subjects []*subject
	fill := map[string]cost{}
	for _, name := range []string{"pod", "typed-informer", "raw", "dynamic-informer", "json", "kubectl-json"} {
		s, err := b.launch(name, "pods", plane.Kubeconfig())
		if err != nil {
			return err
		}
		defer s.close()
		if fill[name], err = s.spend(realPods, 1, 0, want, s.cmd.Process.Pid, nil); err != nil {
			return fmt.Errorf("%s on the real server: %w", name, err)
		}
		subjects = append(subjects, s)
	}

	live := make([]time.Duration, len(subjects))
	answers := make([]load.Answer, len(subjects))
	var following errgroup.Group
	for i, s := range subjects {
		began := cpuTime(s.cmd.Process.Pid)
		following.Go(func() (err error) {
			answers[i], err = s.ask(load.Ask{Events: 2 * realPods})
			live[i] = cpuTime(s.cmd.Process.Pid) - began
			return err
		})
	}
	for i := range realPods {
		pod, err := plane.Client.CoreV1().Pods(sample.Namespace).Patch(ctx, load.Name(i), types.MergePatchType, []byte(`{"metadata":{"labels":{"seen":"yes"}}}`), metav1.PatchOptions{})
		if err != nil {
			return err
		}
		want.Add(pod.Name, pod.ResourceVersion, true)
	}
	if err := following.Wait(); err != nil {
		return err
	}

	row(w, "\n| On kube-apiserver "+controlplane.Version(), "Fill µs", "Live µs")
	row(w, "|---", "--:", "--:")
	for i, s := range subjects {
		if answers[i].Totals != want {
			return fmt.Errorf("%s on the real server: a wrong answer: got %+v, want %+v", s.name, answers[i].Totals, want)
		}
		row(w, "| "+labelOf(s.name), digits(fill[s.name].cpu), digits(float64(live[i].Microseconds())/realPods))
	}
	return nil
}

func labelOf(client string) string {
	return entries[slices.IndexFunc(entries, func(e entry) bool { return e.client == client })].label
}

func createPods(ctx context.Context, plane *controlplane.ControlPlane) (totals load.Totals, _ error) {
	core := plane.Client.CoreV1()
	if _, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: sample.Namespace}}, metav1.CreateOptions{}); err != nil {
		return totals, err
	}
	var mu sync.Mutex
	var creating errgroup.Group
	creating.SetLimit(8)
	for i := range realPods {
		creating.Go(func() error {
			model := sample.Pod(uint64(i), false).(*corev1.Pod)
			pod := model.DeepCopy()
			pod.Name, pod.UID, pod.ResourceVersion, pod.ManagedFields = load.Name(i), "", "", nil
			pod, err := core.Pods(sample.Namespace).Create(ctx, pod, metav1.CreateOptions{})
			if err != nil {
				return err
			}
			pod.Status = model.Status
			if pod, err = core.Pods(sample.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{}); err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			totals.Add(pod.Name, pod.ResourceVersion, true)
			return nil
		})
	}
	err := creating.Wait()
	return totals, err
}
