package command_test

import (
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

type keys = map[string]string

// A folder is where a mirror of one namespace writes.
type folder struct {
	t              *testing.T
	dir, namespace string
}

func newFolder(t *testing.T) folder {
	t.Helper()
	return folder{t, filepath.Join(t.TempDir(), "files"), cluster.Namespace(t)}
}

func (f folder) put(meta metav1.ObjectMeta, data keys) {
	f.t.Helper()
	client, object := cluster.Client.CoreV1().ConfigMaps(f.namespace), &corev1.ConfigMap{ObjectMeta: meta, Data: data}
	_, err := client.Update(f.t.Context(), object, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = client.Create(f.t.Context(), object, metav1.CreateOptions{})
	}
	rig.Must(f.t, err)
}

func (f folder) putSecret(meta metav1.ObjectMeta, data keys) {
	f.t.Helper()
	_, err := cluster.Client.CoreV1().Secrets(f.namespace).Create(f.t.Context(), &corev1.Secret{ObjectMeta: meta, StringData: data}, metav1.CreateOptions{})
	rig.Must(f.t, err)
}

// files returns each file as its mode and its content, but for the mirror's own.
func (f folder) files() keys {
	found, root := keys{}, os.DirFS(f.dir)
	_ = fs.WalkDir(root, ".", func(path string, e fs.DirEntry, _ error) error { // What has just gone is left out.
		info, err := fs.Stat(root, path)
		if content, unread := fs.ReadFile(root, path); err == nil && unread == nil && !strings.HasPrefix(e.Name(), ".steadywatch-") {
			found[path] = fmt.Sprintf("%o %s", info.Mode(), content)
		}
		return nil
	})
	return found
}

func becomes[V any](t *testing.T, want V, got func() V) {
	t.Helper()
	rig.Await(t, func() error {
		if diff := cmp.Diff(want, got()); diff != "" {
			return fmt.Errorf("-want +got:\n%.3000s", diff)
		}
		return nil
	})
}

// A requestLog notes each request, with the files that the folder had then.
type requestLog struct {
	*httptest.Server
	requests testkit.List[string]
}

func (f folder) newRequestLog() *requestLog {
	r := new(requestLog)
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		user, password, _ := request.BasicAuth()
		body, _ := io.ReadAll(request.Body)
		r.requests.Add(strings.Join(strings.Fields(fmt.Sprintf("%s %s %s:%s %s %s with %d files",
			request.Method, request.URL, user, password, request.Header.Get("Content-Type"), body, len(f.files()))), " "))
		if to := request.URL.Query().Get("to"); to != "" {
			http.Redirect(w, request, to, http.StatusFound)
		}
		fmt.Fprint(w, "from ", request.URL.Path)
	}))
	f.t.Cleanup(r.Close)
	return r
}
