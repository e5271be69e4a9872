package command_test

import (
	"errors"
	"fmt"
	"syscall"
	"testing"

	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A mirror is a job that follows all that a writer does.
type mirror struct {
	*job
	writer *rig.Writer
	before int
}

// newMirror returns one that has had its first start.
func newMirror(t *testing.T, args ...string) *mirror {
	t.Helper()
	target := rig.NewTarget(t, cluster, rig.ConfigMaps)
	m := &mirror{
		job:    newJob(t, cluster.Config(), append([]string{"configmaps", "-n", target.Namespace, "--state=state"}, args...)...),
		writer: rig.NewWriter(cluster, target),
	}
	rig.Must(t, m.writer.Seed(t.Context()))
	m.before = len(m.writer.Written())
	m.start("--exit-on-sync").Exits(0)
	return m
}

// finish runs once more until all has come, and checks that every change came,
// in order, and under one ID. It returns how many events were repeats.
func (m *mirror) finish() (repeats int) {
	m.tb.Helper()
	rig.Must(m.tb, m.writer.Create(m.tb.Context(), "the-last", nil))
	last := m.start()
	last.Await(last.Stdout, "the-last")
	last.Signal(syscall.SIGTERM).Exits(0)

	history := check.History{Written: m.writer.Written(), Before: m.before}
	seen := map[check.Change]string{}
	var faults []error
	for _, e := range m.events() {
		id, repeat := seen[e.Change]
		switch {
		case !repeat:
			seen[e.Change], history.Delivered = e.ID, append(history.Delivered, e)
		case id != e.ID:
			faults = append(faults, fmt.Errorf("%v came as %s, and again as %s", e.Change, id, e.ID))
		default:
			repeats++
		}
	}
	rig.Must(m.tb, errors.Join(append(faults, check.Lossless(history))...))
	m.tb.Logf("%d runs, %d changes, %d repeats", len(m.runs), len(history.Delivered), repeats)
	return repeats
}
