//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/test/bench/load"
	"github.com/steadywatch/steadywatch/test/controlplane"
)

// plan is the loads that one client is put through, in this order. Zero skips one.
type plan struct {
	resource             string
	objects, churn, live int
	relist               bool
}

// spacing is the pause between live changes, in microseconds.
const spacing = 1000

// figures are a trial's results, by name.
type figures map[string]float64

// trial is one client and a history of its own on the replay server.
type trial struct {
	server      *process
	subject     *subject
	measuredPID int // the process whose CPU counts
	history     load.History
	changes     int
	figures     figures
}

// serve begins a history, and returns the way to it.
func (b *bench) serve(p plan) (kubeconfig string, _ error) {
	var receipt load.Receipt
	if err := b.server.call(load.Order{Resource: p.resource, Objects: p.objects}, &receipt); err != nil {
		return "", err
	}
	kubeconfig = filepath.Join(b.dir, "kubeconfig")
	config := &rest.Config{Host: receipt.URL, BearerToken: "any", TLSClientConfig: rest.TLSClientConfig{CAData: receipt.CA}}
	return kubeconfig, controlplane.WriteKubeconfig(kubeconfig, config)
}

// replay measures a client. A name such as "proxy>raw" measures a proxy in
// front of one.
func (b *bench) replay(name string, p plan) (figures, error) {
	kubeconfig, err := b.serve(p)
	if err != nil {
		return nil, err
	}
	t := &trial{server: b.server, history: load.History{Objects: p.objects}, changes: p.objects, figures: figures{}}
	if kind, client, ok := strings.Cut(name, ">"); ok {
		proxy, inner, err := b.proxy(kind, kubeconfig)
		if err != nil {
			return nil, err
		}
		defer proxy.stop(0)
		name, kubeconfig, t.measuredPID = client, inner, proxy.cmd.Process.Pid
	}
	if t.subject, err = b.launch(name, p.resource, kubeconfig); err != nil {
		return nil, err
	}
	defer t.subject.close()
	if t.measuredPID == 0 {
		t.measuredPID = t.subject.cmd.Process.Pid
	}
	return t.figures, t.run(p)
}

func (b *bench) proxy(kind, upstream string) (p *process, kubeconfig string, err error) {
	dir, err := os.MkdirTemp(b.dir, "proxy")
	if err != nil {
		return nil, "", err
	}
	kubeconfig = filepath.Join(dir, "kubeconfig")
	if kind == "proxy" {
		p, err = start(nil, b.binary("steadywatch"), "proxy", "--dir", dir, "--kubeconfig", upstream)
	} else if p, err = start([]string{"PROXY_KUBECONFIG=" + kubeconfig}, b.binary("client"), "-kubeconfig", upstream, kind); err == nil {
		err = p.call(load.Ask{}, new(load.Answer))
	}
	for deadline := time.Now().Add(time.Minute); err == nil; time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(kubeconfig); err == nil || time.Now().After(deadline) {
			return p, kubeconfig, err
		}
	}
	return nil, "", err
}

func (t *trial) run(p plan) error {
	empty, err := t.subject.ask(load.Ask{Heap: true})
	if err != nil {
		return err
	}
	if _, err := t.phase("fill", p.objects, 1, nil); err != nil {
		return err
	}
	if _, err := t.phase("churn", p.churn, 1, &load.Order{Changes: p.churn}); err != nil {
		return err
	}
	written, err := t.phase("live", p.live, 1, &load.Order{Changes: p.live, Spacing: spacing})
	if err != nil {
		return err
	}
	full, err := t.subject.ask(load.Ask{Heap: true})
	if err != nil {
		return err
	}
	if t.inspected() {
		t.figures["kept"] = (float64(full.Heap) - float64(empty.Heap)) / float64(p.objects)
	}
	if len(full.Times) > 0 {
		t.figures["p99"] = percentile99(written, full.Times)
	}
	if p.relist {
		if _, err := t.phase("relist", p.objects, 2, &load.Order{Expire: true}); err != nil {
			return err
		}
	}
	want := t.subject.want(t.history, t.changes).Events
	if last, err := t.subject.ask(load.Ask{Heap: true}); err != nil || last.Events != want {
		return errors.Join(err, fmt.Errorf("%d events in the end, want %d", last.Events, want))
	}
	t.figures["resident"], err = peakResident(t.measuredPID)
	return err
}

func (t *trial) phase(name string, events, lists int, order *load.Order) (written []int64, _ error) {
	if events == 0 {
		return nil, nil
	}
	var receipt load.Receipt
	var cause func() error
	var times int
	if order != nil {
		t.changes += order.Changes
		cause = func() error { return t.server.call(order, &receipt) }
		if order.Spacing > 0 {
			times = events
		}
	}
	c, err := t.subject.spend(events, lists, times, t.subject.want(t.history, t.changes), t.measuredPID, cause)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if t.figures[name] = c.cpu; t.inspected() {
		t.figures[name+" allocations"] = c.allocations
	}
	return receipt.Written, nil
}

// inspected reports whether the client's account of its heap is that of the
// process being measured.
func (t *trial) inspected() bool {
	return t.subject.command == "" && t.measuredPID == t.subject.cmd.Process.Pid
}

// percentile99 is in microseconds.
func percentile99(written, handled []int64) float64 {
	delays := make([]float64, len(handled))
	for i := range handled {
		delays[i] = float64(handled[i]-written[i]) / 1e3
	}
	slices.Sort(delays)
	return delays[len(delays)*99/100]
}
