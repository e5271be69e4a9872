// Package mirror keeps files equal to the keys of ConfigMaps and Secrets.
//
// An event becomes claims on paths (claims.go). Each of those paths is then made to match its
// winning claim (files.go). Only checksums are kept, so a path that needs other content than the
// event's stays pending until its object has been fetched (repair.go).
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
	"github.com/steadywatch/steadywatch/internal/support/outage"
)

// Spec describes a mirror. Selections, Dirs and Log are required.
type Spec struct {
	Selections []rule.Selection // of "configmaps" and "secrets"

	Dirs             []string // absolute; files go to the first, unless an annotation names another
	FolderAnnotation string
	UniqueNames      bool
	Mode             fs.FileMode // zero for the defaults

	// With Downloads, a key that ends in .url names its file's content, on one of DownloadHosts.
	Downloads     bool
	DownloadHosts []string

	Reloads    []Reload // made in order
	ExitOnSync bool
	AuditEvery time.Duration
	Log        *slog.Logger
}

// Mirror is a [Spec] at work.
type Mirror struct {
	Spec
	cluster  *steadywatch.Cluster
	watchers []*steadywatch.Watcher[object] // one for each selection
	repairs  chan struct{}                  // a path has become pending
	changes  chan struct{}                  // a file has changed

	mu      sync.Mutex
	objects map[owner]*source
	files   map[string]*file // by path
	folders map[string]int   // how many objects have files in each, at any depth
	pending map[string]*retry
	record  record
	synced  bool // the files have been compared with complete lists
	outage  outage.Tracker
	counts  struct{ changes, reloads, failedReloads uint64 }
}

// New does no I/O.
func New(cluster *steadywatch.Cluster, spec Spec) (*Mirror, error) {
	m := &Mirror{
		Spec: spec, cluster: cluster, repairs: make(chan struct{}, 1), changes: make(chan struct{}, 1), record: newRecord(spec),
		objects: map[owner]*source{}, files: map[string]*file{}, folders: map[string]int{}, pending: map[string]*retry{},
	}
	for _, s := range spec.Selections {
		w, err := m.newWatcher(s, spec.Log)
		if err != nil {
			return nil, err
		}
		m.watchers = append(m.watchers, w)
	}
	return m, nil
}

func (m *Mirror) newWatcher(s rule.Selection, log *slog.Logger) (*steadywatch.Watcher[object], error) {
	return steadywatch.NewWatcher(m.cluster, steadywatch.Options[object]{
		Resources: s.Resources, Namespaces: s.Namespaces, NamespaceSelector: s.NamespaceSelector,
		LabelSelector: s.LabelSelector, FieldSelector: s.FieldSelector, AuditEvery: m.AuditEvery, Logger: log,
	})
}

var errDone = errors.New("the files are in place")

// Run returns the cause of ctx's end, or a mistake that no retry can mend. With ExitOnSync it
// returns nil once the files are in place and the reloads are made.
func (m *Mirror) Run(ctx context.Context) error {
	if err := m.loadRecord(); err != nil {
		return fmt.Errorf("cannot use the folder: %w", err)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var wg sync.WaitGroup
	for i, w := range m.watchers {
		wg.Go(func() {
			stop(w.Run(ctx, func(_ context.Context, e steadywatch.Event[object]) error {
				m.mu.Lock()
				defer m.mu.Unlock()
				m.apply(i, e)
				return nil // One file that cannot be written must not hold back the others.
			}))
		})
	}
	wg.Go(func() {
		for _, w := range m.watchers {
			if !w.WaitForSync(ctx) {
				return
			}
		}
		m.confirmAll()
	})
	firstSync := make(chan struct{})
	wg.Go(func() { m.repairLoop(ctx, sync.OnceFunc(func() { close(firstSync) })) })
	select {
	case <-firstSync:
		stop(m.reloadLoop(ctx))
	case <-ctx.Done():
	}
	wg.Wait()
	m.saveRecord()
	if err := context.Cause(ctx); !errors.Is(err, errDone) {
		return err
	}
	return nil
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
