package mirror

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"sync"
	"time"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/rule"
	"github.com/steadywatch/steadywatch/internal/support/channel"
	"github.com/steadywatch/steadywatch/internal/support/outage"
)

// Spec describes a mirror. Selections, Dirs and Log are required.
type Spec struct {
	Selections       []rule.Selection // of "configmaps" and "secrets"
	Dirs             Dirs
	FolderAnnotation string
	UniqueNames      bool
	Mode             fs.FileMode // zero for the defaults
	DownloadHosts    []string    // unless nil, a key that ends in .url says where its file's content is
	Reloads          []Reload    // made in order
	ExitOnSync       bool
	AuditEvery       time.Duration
	Log              *slog.Logger
}

// Mirror is a [Spec] at work.
type Mirror struct {
	Spec
	cluster          *steadywatch.Cluster
	watchers         []*steadywatch.Watcher[object]
	repairs, changes chan struct{} // wake the two loops

	mu      sync.Mutex
	objects map[owner]source
	files   map[string]*file // by path
	folders map[string]int   // how many objects have files in each, at any depth
	pending map[string]*retry
	record  record
	synced  bool // all lists are complete
	outage  outage.Tracker
	counts  struct{ changes, reloads, failedReloads int }
}

// New does no I/O.
func New(cluster *steadywatch.Cluster, spec Spec) (*Mirror, error) {
	m := &Mirror{
		Spec: spec, cluster: cluster, repairs: make(chan struct{}, 1), changes: make(chan struct{}, 1),
		objects: map[owner]source{}, files: map[string]*file{}, folders: map[string]int{}, pending: map[string]*retry{},
	}
	for _, s := range spec.Selections {
		w, err := steadywatch.NewWatcher(cluster, steadywatch.Options[object]{
			Resources: s.Resources, Namespaces: s.Namespaces, NamespaceSelector: s.NamespaceSelector,
			LabelSelector: s.LabelSelector, FieldSelector: s.FieldSelector, AuditEvery: m.AuditEvery, Logger: m.Log,
		})
		if err != nil {
			return nil, err
		}
		m.watchers = append(m.watchers, w)
	}
	return m, nil
}

// ErrDone is what Run returns under ExitOnSync, once the files are in place and the reloads are made.
var ErrDone = errors.New("the files are in place")

// Run returns the cause of ctx's end, or a mistake that no retry can mend.
func (m *Mirror) Run(ctx context.Context) error {
	if err := m.loadRecord(); err != nil {
		return fmt.Errorf("cannot use the folder: %w", err)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var wg sync.WaitGroup
	for _, w := range m.watchers {
		wg.Go(func() { stop(w.Run(ctx, m.handle)) })
	}
	wg.Go(func() { m.awaitLists(ctx) })
	reloads := func() { stop(m.reloadLoop(ctx)) }
	stop(m.repairLoop(ctx, sync.OnceFunc(func() { wg.Go(reloads) })))
	wg.Wait()
	m.saveRecord()
	return context.Cause(ctx)
}

// awaitLists removes the files of an earlier run whose objects no list has.
func (m *Mirror) awaitLists(ctx context.Context) {
	for _, w := range m.watchers {
		if !w.WaitForSync(ctx) {
			return
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for path, f := range m.files {
		f.unconfirmed = false
		m.settle(path, nil)
	}
	m.synced = true
	channel.Signal(m.repairs)
}
