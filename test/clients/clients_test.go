package clients

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/test/peers"
	"github.com/steadywatch/steadywatch/test/rig"
)

// How many scenes run at once, whatever -parallel says. Clients that are alone
// spend most of their time stale, which costs nothing.
const (
	scenesAtOnce    = 20
	allScenesAtOnce = 48
)

func TestClients(t *testing.T) {
	results := &table{cells: map[[2]string]string{}}
	chosen := []peers.Peer{peers.Kubectl, peers.Informer, peers.Controller}
	if *all {
		chosen = append(chosen, peers.Python, peers.Node, peers.Traefik, peers.Prometheus)
	}
	for _, peer := range chosen {
		if *only != "" && !slices.Contains(strings.Split(*only, ","), peer.Name) {
			continue
		}
		program := install(t, peer)
		if *all {
			results.columns = append(results.columns, column{program, false})
		}
		results.columns = append(results.columns, column{program, true})
	}

	var scenes errgroup.Group
	scenes.SetLimit(scenesAtOnce)
	if *all {
		scenes.SetLimit(allScenesAtOnce)
	}
	for _, fault := range rig.Faults {
		if fault.Name == restartRow || slices.Contains(leftOut, fault.Name) {
			continue
		}
		results.rows = append(results.rows, fault.Name)
		for _, c := range results.columns {
			scenes.Go(func() error {
				t.Run(fault.Name+"/"+c.String(), func(t *testing.T) {
					s := newScene(t, fault, c)
					s.play(fault)
					results.set(fault.Name, c, s.judge())
				})
				return nil
			})
		}
	}
	rig.Must(t, scenes.Wait())

	results.rows = append(results.rows, restartRow)
	t.Run(restartRow, func(t *testing.T) { restart(t, results) })
	if *all {
		fmt.Fprint(os.Stdout, results)
	}
}

// restart kills the server with changes undelivered, which its new cache lacks.
func restart(t *testing.T, results *table) {
	t.Helper()
	var scenes []*scene
	for _, c := range results.columns {
		s := newScene(t, rig.Fault{}, c)
		s.start()
		scenes = append(scenes, s)
	}
	var mutes []*faults.Injection
	for _, s := range scenes {
		mute := s.Proxy.Inject(faults.Mute(), faults.Watches(), s.judged())
		s.Round()
		s.meet(fired(mute, 1))
		mutes = append(mutes, mute)
	}
	plane.StopAPIServer()
	for _, mute := range mutes {
		mute.Lift()
	}
	rig.Must(t, plane.StartAPIServer(t.Context()))

	var judges sync.WaitGroup
	for _, s := range scenes {
		judges.Go(func() {
			results.set(restartRow, s.column, s.judge())
			if s.healed && !s.saw(rig.IsExpired)() {
				t.Errorf("%v met no 410, so there was no gap to heal", s.column)
			}
		})
	}
	judges.Wait()
}

// Without steadywatch, the same scenes must be able to come out wrong.
func TestOutcomes(t *testing.T) {
	for name, want := range map[string]string{"stall": stale, "clean close": "exit 0"} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, rig.Fault{}, column{program: install(t, peers.Kubectl)})
			s.play(faultNamed(name))
			if got := s.outcome(time.Second); got != want {
				t.Errorf("%v is %q, want %q", s.column, got, want)
			}
		})
	}
}

// table prints as Markdown.
type table struct {
	rows    []string
	columns []column

	mu    sync.Mutex
	cells map[[2]string]string
}

func (t *table) set(row string, c column, cell string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cells[[2]string{row, c.String()}] = cell
}

func (t *table) String() string {
	var text strings.Builder
	line := func(first string, cell func(column) string) {
		text.WriteString("| " + first)
		for _, c := range t.columns {
			text.WriteString(" | " + cell(c))
		}
		text.WriteString(" |\n")
	}
	line("Fault", column.String)
	line("---", func(column) string { return "---" })
	for _, row := range t.rows {
		line(row, func(c column) string { return cmp.Or(t.cells[[2]string{row, c.String()}], "no result") })
	}
	return text.String()
}
