package simtest_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// These clients are those of campaign_clients_test.go with more to judge.

// marked is the condition of alerts and indexes. It needs only the version, which a record has too.
func marked(version string) bool { return testkit.Value(strconv.Atoi(version))%3 != 0 }

// An alerter is a program whose record keeps what a crash has left uncommitted, as a pager does.
type alerter struct {
	*program[corev1.Pod]
	crashes []time.Time
	open    map[string]map[string]string // by namespace, when the round began
	judged  map[string]map[string]string // the same, when it was last judged
	inRound int
}

func alerting(h setup) func(*campaign) campaignClient {
	return func(s *campaign) campaignClient {
		a := &alerter{judged: map[string]map[string]string{}}
		a.program = startProgram(s, h, podOptions{When: func(p *corev1.Pod) bool { return marked(p.ResourceVersion) }, For: campaignFor, SendResolved: true})
		a.crashed = func() { a.crashes = append(a.crashes, time.Now()) }
		return a
	}
}

// An object that does not decode neither starts nor ends an alert.
func (a *alerter) disruptions() []disruption { return without(a.program.disruptions(), wrongType) }

func (a *alerter) judgeStream(namespace string, r check.Round, events []check.Event) (err error) {
	if a.inRound != a.rounds {
		a.inRound, a.open = a.rounds, maps.Clone(a.judged)
	}
	a.crashes = slices.DeleteFunc(a.crashes, func(at time.Time) bool { return time.Since(at) > day })
	for i, w := range r.Written {
		r.Written[i].Ready = w.Type != check.Deleted && marked(w.ResourceVersion)
	}
	alerts := check.Alerts{For: campaignFor, Open: a.open[namespace], Crashes: a.crashes, Blind: r.Hidden || a.muted}
	a.judged[namespace], err = alerts.Judge(r, events)
	return err
}

// A reader is a program whose Lister must have what its events add up to.
type reader struct{ *program[corev1.Pod] }

func reading(s *campaign) campaignClient {
	c := reader{startProgram(s, setup{store: true, keep: true}, podOptions{
		Replay:    true,
		Transform: func(p *corev1.Pod) { p.Spec.Hostname += fmt.Sprint(marked(p.ResourceVersion)) },
		Indexes:   map[string]func(*corev1.Pod) []string{"host": func(p *corev1.Pod) []string { return []string{p.Spec.Hostname} }},
	})}
	c.restarted = c.launchWithoutServer
	return c
}

// An object that does not decode cannot be read.
func (c reader) disruptions() []disruption { return without(c.program.disruptions(), wrongType) }

func (c reader) judgeStream(namespace string, r check.Round, events []check.Event) error {
	return errors.Join(c.program.judgeStream(namespace, r, events), c.compareReads())
}

func (c reader) launchWithoutServer() {
	defer c.c.proxy.Inject(faults.Refuse()).Lift()
	c.replayed.Keep(0)
	c.launch()
	pass(time.Second)
	// Half of a list after a restore is no state that the server ever had.
	if _, err := c.watcher.Lister().List(); !c.restored || !errors.Is(err, steadywatch.ErrNotSynced) {
		holds(c.t, c.compareReads())
	}
	testkit.Equal(c.t, versionsAfter(c.replayed.All()), c.recorded(), "the replay")
}

// recorded returns the version of each object after the events so far.
func (c reader) recorded() map[string]string {
	var events []check.Event
	for _, namespace := range c.namespaces {
		for _, w := range c.written(namespace)[:c.before[namespace]] {
			events = append(events, check.Event{Change: w.Change})
		}
	}
	return versionsAfter(append(events, c.delivered.All()...))
}

func versionsAfter(events []check.Event) map[string]string {
	versions := map[string]string{}
	for _, e := range events {
		if versions[e.UID] = e.ResourceVersion; e.Type == check.Deleted {
			delete(versions, e.UID)
		}
	}
	return versions
}

func (c reader) compareReads() error {
	lister, want := c.watcher.Lister(), c.recorded()
	all, err := lister.List()
	indexed := map[string]string{}
	for _, value := range []bool{false, true} {
		pods, indexErr := lister.ByIndex("host", fmt.Sprint(value))
		for _, p := range pods {
			got, getErr := lister.Get(p.Namespace, p.Name)
			if indexErr = errors.Join(indexErr, getErr); getErr == nil && got.UID == p.UID && marked(got.ResourceVersion) == value {
				indexed[string(p.UID)] += p.ResourceVersion
			}
		}
		err = errors.Join(err, indexErr)
	}
	if len(all) != len(want) || !maps.Equal(indexed, want) {
		return errors.Join(err, fmt.Errorf("%w: the Lister has %d objects and its index %v, want %v", check.ErrComplete, len(all), indexed, want))
	}
	return err
}

// A caller is a reflector in a Pod, with a token of its own that expires now and then.
type caller struct {
	*reflector
	sidecar *sidecar
	token   atomic.Int64
}

func calling(s *campaign) campaignClient {
	c := &caller{sidecar: startSidecar(s.c, steadywatch.HealOptions{Logger: s.logger()})}
	c.reflector = startReflector(s, &healed{
		healer: c.sidecar.healer,
		list:   func(o metav1.ListOptions) (runtime.Object, error) { return c.sidecar.caller(c.present()).list(o) },
		open:   func(o metav1.ListOptions) (watch.Interface, error) { return c.sidecar.caller(c.present()).open(o) },
	}, true)
	return c
}

func (c *caller) present() string { return fmt.Sprint("pod-", c.token.Load(), "-s3cret") }

func (c *caller) disruptions() []disruption {
	return append(c.reflector.disruptions(), certain("new token", func(*campaign) {
		defer c.sidecar.expire(c.present())
		c.token.Add(1)
	}))
}

func (c *caller) judgeStream(namespace string, r check.Round, events []check.Event) error {
	for _, r := range c.c.Requests() {
		seesWhatIsServed := r.Resource.Resource != c.resource.Plural || r.Verb == simapi.Watch && r.IsVersionRead()
		if r.Token == sidecarsToken && !seesWhatIsServed {
			return fmt.Errorf("the proxy has used its own token for %s?%s", r.Path, r.Query.Encode())
		}
	}
	return c.reflector.judgeStream(namespace, r, events)
}
