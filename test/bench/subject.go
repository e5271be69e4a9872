//go:build linux

package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/test/bench/load"
)

// subject is a client that is being measured: a library in package client, or a
// command whose output is read.
type subject struct {
	*process
	name    string
	command bool
	printed load.Answer
	lists   int
}

// paged marks an informer with streaming lists turned off. Whichever way is
// cheaper counts.
const paged = "/paged"

func (b *bench) launch(name, kubeconfig string) (*subject, error) {
	way, isPaged := strings.CutSuffix(name, paged)
	s := &subject{name: name, command: true}
	var err error
	switch way {
	case "follow":
		s.process, err = start(nil, b.binary("steadywatch"), "follow", "pods", "-A", "-o=json", "--show-synced", "--kubeconfig", kubeconfig)
	case "kubectl":
		// Without --chunk-size=0 it would print a page as one event.
		s.lists = 1
		s.process, err = start(nil, b.kubectl, "get", "pods", "-A", "-w", "-o=json", "--output-watch-events", "--show-managed-fields",
			"--chunk-size=0", "--kubeconfig", kubeconfig, "--cache-dir", filepath.Join(b.dir, "kubectl"))
	default:
		args := []string{"-kubeconfig", kubeconfig, way}
		if b.profiles != "" {
			args = append([]string{"-cpuprofile", filepath.Join(b.profiles, way+".prof")}, args...)
		}
		s.command = false
		s.process, err = start([]string{fmt.Sprint("KUBE_FEATURE_WatchListClient=", !isPaged)}, b.binary("client"), args...)
	}
	return s, err
}

func (s *subject) close() {
	if s.command {
		s.stop(0)
	} else {
		s.stop(time.Second)
	}
}

func (s *subject) ask(ask load.Ask) (load.Answer, error) {
	if !s.command {
		var a load.Answer
		err := s.call(ask, &a)
		return a, err
	}
	defer time.AfterFunc(timeout, s.kill).Stop()
	for s.printed.Events < ask.Events || s.lists < ask.Lists {
		var e struct {
			Type   string
			Object struct {
				Metadata struct{ Name, ResourceVersion string }
				Status   struct{ PodIP string }
			}
		}
		if err := s.out.Decode(&e); err != nil {
			return s.printed, err
		}
		if m := e.Object.Metadata; e.Type == "SYNCED" {
			s.lists++
		} else {
			s.printed.Add(m.Name, m.ResourceVersion, load.IsPodIP(e.Object.Status.PodIP))
		}
	}
	return s.printed, nil
}

// cost is what one event took.
type cost struct{ cpu, allocations float64 } // cpu in microseconds

// spend measures from before cause, which may be nil, until the subject has seen
// what it should. A wrong answer is an error.
func (s *subject) spend(events, lists, times int, want load.Totals, measuredPID int, cause func() error) (cost, error) {
	before, err := s.ask(load.Ask{Heap: true, Times: times})
	if err != nil {
		return cost{}, err
	}
	began := cpuTime(measuredPID)
	caused := make(chan error, 1)
	if cause == nil {
		cause = func() error { return nil }
		if s.command {
			began = 0 // It started by itself, so its start-up counts.
		}
	}
	go func() { caused <- cause() }()
	after, err := s.ask(load.Ask{Events: want.Events, Lists: lists})
	spent := cpuTime(measuredPID) - began
	if err := errors.Join(err, <-caused); err != nil {
		return cost{}, err
	}
	if strings.HasPrefix(s.name, "limit") {
		want.Sum = after.Sum // It only counts.
	}
	if after.Totals != want {
		return cost{}, fmt.Errorf("a wrong answer: got %+v, want %+v", after.Totals, want)
	}
	return cost{float64(spent.Nanoseconds()) / 1e3 / float64(events), float64(after.Allocations-before.Allocations) / float64(events)}, nil
}
