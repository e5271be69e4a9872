package mirror

import (
	"context"
	"encoding/json"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/rule"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type keys = map[string]string

var secrets = simapi.Resource{Version: "v1", Plural: "secrets", Kind: "Secret"}

// A scene is a simulated server and a folder, on a bubble's clock.
type scene struct {
	*simapi.Server
	t       *testing.T
	dir     string
	spec    Spec
	log     testkit.Log
	reloads atomic.Int64
	failing atomic.Pointer[error] // what the reload returns
	mirror  *Mirror
	stop    func() error
}

func simulate(t *testing.T, test func(*scene)) {
	t.Helper()
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "files")
	synctest.Test(t, func(t *testing.T) {
		s := &scene{Server: simapi.New(), t: t, dir: dir}
		s.Install(secrets)
		s.failing.Store(new(error))
		s.spec = Spec{
			Selections: []rule.Selection{{Resources: []string{"configmaps", "secrets"}, Namespaces: []string{"bank", "shop"}, LabelSelector: "!hidden"}},
			Dirs:       Dirs{dir}, FolderAnnotation: "folder", Log: slog.New(slog.NewTextHandler(&s.log, nil)),
			Reloads: []Reload{{Do: func(context.Context) error {
				if *s.failing.Load() == nil {
					s.reloads.Add(1)
				}
				return *s.failing.Load()
			}}},
		}
		test(s)
	})
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// start starts a mirror, and lets it do what it can at once.
func (s *scene) start() {
	cluster := testkit.Value(steadywatch.NewCluster(s.Config(), steadywatch.ClusterOptions{}))
	m := testkit.Value(New(cluster, s.spec))
	ctx, cancel := context.WithCancel(s.t.Context())
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = m.Run(ctx)
	}()
	s.mirror, s.stop = m, func() error { cancel(); <-done; return err }
	s.t.Cleanup(func() {
		if <-done; s.t.Failed() {
			s.t.Log(s.log.String())
		}
	})
	pass(time.Second)
}

// put replaces the keys and the folder of a ConfigMap.
func (s *scene) put(name, folder string, data keys) {
	s.Put(simapi.ConfigMaps, name, `{"data":null}`, string(testkit.Value(json.Marshal(map[string]any{
		"metadata": map[string]any{"annotations": keys{"folder": folder}}, "data": data,
	}))))
	synctest.Wait()
}

func (s *scene) delete(name string) {
	s.Delete(simapi.ConfigMaps, name)
	synctest.Wait()
}

// refuse refuses the requests for one namespace.
func (s *scene) refuse(namespace string) {
	s.Set(func(b *simapi.Behavior) {
		b.Refuse = func(r simapi.Request) error {
			if r.Namespace == namespace {
				return apierrors.NewServiceUnavailable("away")
			}
			return nil
		}
	})
}

// has compares all files but the records.
func (s *scene) has(want keys) {
	s.t.Helper()
	got, root := keys{}, os.DirFS(s.dir)
	testkit.Must(s.t, fs.WalkDir(root, ".", func(path string, e fs.DirEntry, err error) error {
		if err == nil && e.Type().IsRegular() && (!strings.HasPrefix(path, ownPrefix) || strings.HasPrefix(path, draftPrefix)) {
			got[path] = string(testkit.Value(fs.ReadFile(root, path)))
		}
		return err
	}))
	testkit.Equal(s.t, got, want, "the files")
}

func (s *scene) path(name string) string { return filepath.Join(s.dir, name) }

func (s *scene) write(name, content string) {
	testkit.Must(s.t, os.MkdirAll(filepath.Dir(s.path(name)), 0o755))
	testkit.Must(s.t, os.WriteFile(s.path(name), []byte(content), 0o644))
}

func (s *scene) stat(name string) fs.FileInfo { return testkit.Value(os.Lstat(s.path(name))) }

func (s *scene) isReady(want bool) {
	s.t.Helper()
	w := httptest.NewRecorder()
	s.mirror.Handler().ServeHTTP(w, httptest.NewRequestWithContext(s.t.Context(), http.MethodGet, "/readyz", nil))
	testkit.Equal(s.t, w.Code == http.StatusOK, want, "ready: "+w.Body.String())
}

func (s *scene) logged(words string, times int) {
	s.t.Helper()
	testkit.Equal(s.t, len(s.log.Lines(words)), times, "log lines with "+words)
}

func (s *scene) reloaded(times int64) {
	s.t.Helper()
	testkit.Equal(s.t, s.reloads.Load(), times, "reloads")
}
