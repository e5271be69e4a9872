//go:build linux

package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/steadywatch/steadywatch/test/bench/load"
)

// subject is a client that is being measured: a library in package client, or a
// command whose output is read.
type subject struct {
	*process
	*launcher
	name    string
	command string // empty for a library
	printed load.Answer
	lists   int
}

// paged marks an informer with streaming lists turned off. Whichever way is
// cheaper counts.
const paged = "/paged"

func (b *bench) launch(name, resource, kubeconfig string) (_ *subject, err error) {
	s := &subject{launcher: &launcher{bench: b, resource: resource, kubeconfig: kubeconfig}, name: name, command: features[name].command}
	way, isPaged := strings.CutSuffix(name, paged)
	env := []string{fmt.Sprint("KUBE_FEATURE_WatchListClient=", !isPaged)}
	words := []string{b.binary("client"), "-kubeconfig", kubeconfig, way}
	if s.command != "" {
		if words = s.words(s.command); !s.says("--show-synced") {
			s.lists = 1
		}
	}
	if b.profiles != "" {
		env = append(env, "CPUPROFILE="+filepath.Join(b.profiles, resource+"-"+way+".prof"))
	}
	if s.process, err = start(env, words[0], words[1:]...); err == nil && s.delivered != nil && !s.says("-o=") {
		s.lines.Reset(s.delivered)
	}
	return s, errors.Join(s.err, err)
}

func (s *subject) says(text string) bool { return strings.Contains(s.command, text) }

// printsJSON reports whether each event comes with its version and its body, and not with its name alone.
func (s *subject) printsJSON() bool {
	return s.command == "" || s.says("-o=json ") || !s.says("-o=") && !s.says(`"text"`)
}

func (s *subject) close() {
	if s.command != "" {
		_ = s.cmd.Process.Signal(syscall.SIGTERM)
	}
	s.stop(time.Second)
	s.launcher.close()
}

// want returns what the subject should have made of the first so many changes.
func (s *subject) want(h load.History, changes int) (t load.Totals) {
	for n := 1; n <= changes; n++ {
		switch name := load.Name(h.Object(n)); {
		case s.says("--when") && h.Changed(n):
		case s.printsJSON():
			t.Add(name, strconv.Itoa(load.Base+n), true)
		default:
			t.Add(name, "", true)
		}
	}
	return t
}

func (s *subject) ask(ask load.Ask) (a load.Answer, err error) {
	if s.command == "" {
		err = s.call(ask, &a)
		return a, err
	}
	defer time.AfterFunc(timeout, s.abandon).Stop()
	read := s.readName
	if s.printsJSON() {
		read = s.readJSON
	}
	for err == nil && (s.printed.Events < ask.Events || s.lists < ask.Lists) {
		err = read()
	}
	return s.printed, err
}

func (s *subject) abandon() {
	if s.kill(); s.delivered != nil {
		_ = s.delivered.Close()
	}
}

func (s *subject) readName() error {
	line, err := s.lines.ReadSlice('\n')
	if name := load.FindName(line); name != "" {
		s.printed.Add(name, "", true)
	}
	return err
}

func (s *subject) readJSON() error {
	var e struct {
		Type   string `json:"type"`
		Object struct {
			Metadata struct {
				Name    string `json:"name"`
				Version string `json:"resourceVersion"`
			} `json:"metadata"`
			Status *struct {
				PodIP string `json:"podIP"`
			} `json:"status"`
		} `json:"object"`
	}
	err := json.UnmarshalDecode(s.out, &e)
	if o := e.Object; e.Type == "SYNCED" {
		s.lists++
	} else {
		hasStatus := inputs[s.resource].when == isReady
		s.printed.Add(o.Metadata.Name, o.Metadata.Version, !hasStatus || o.Status != nil && load.IsPodIP(o.Status.PodIP))
	}
	return err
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
		if s.command != "" {
			began = 0 // It started by itself, so its start-up counts.
		}
	}
	go func() { caused <- cause() }()
	after, err := s.ask(load.Ask{Events: want.Events, Lists: lists})
	if s.says("--state") {
		awaitIdle(measuredPID) // The last commit follows the last event.
	}
	spent := cpuTime(measuredPID) - began
	if err := errors.Join(err, <-caused); err != nil {
		return cost{}, err
	}
	if s.command == "" && strings.HasPrefix(s.name, "limit") {
		want.Sum = after.Sum // It only counts.
	}
	if after.Totals != want {
		return cost{}, fmt.Errorf("a wrong answer: got %+v, want %+v", after.Totals, want)
	}
	return cost{float64(spent.Nanoseconds()) / 1e3 / float64(events), float64(after.Allocations-before.Allocations) / float64(events)}, nil
}
