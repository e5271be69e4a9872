package command_test

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

func TestMirrorReportsAFullDiskAndSpoilsNoFile(t *testing.T) {
	t.Parallel()
	f, large := newFolder(t), strings.Repeat("x", 200<<10)
	f.put(metav1.ObjectMeta{Name: "a"}, keys{"a": "small"})
	f.putSecret(metav1.ObjectMeta{Name: "a"}, keys{"secret": "hunter2", "a": "loses"})
	p := command(t, "sh", "-c", `ulimit -S -f 256 && exec "$@"`, "sh", // 128 KiB
		executable, "mirror", "cm,Secret", "-n", f.namespace, "--dir", f.dir, "--listen", "127.0.0.1:0", "-v").Start()
	p.Answers("/readyz", http.StatusOK, "ok")
	p.Answers("/metrics", http.StatusOK, `steadywatch_mirror_clashes{watcher="mirror"} 1`)

	f.put(metav1.ObjectMeta{Name: "a"}, keys{"a": large})
	f.put(metav1.ObjectMeta{Name: "b"}, keys{"b": "small"})
	p.Await(p.Stderr, "cannot update a file.*file too large")
	p.Answers("/readyz", http.StatusServiceUnavailable, "file too large")
	p.Answers("/livez", http.StatusOK, "ok")
	becomes(t, keys{"a": "644 small", "b": "644 small", "secret": "600 hunter2"}, f.files)

	rig.Must(t, unix.Prlimit(p.Pid(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 1 << 20, Max: 1 << 20}, nil))
	p.Answers("/readyz", http.StatusOK, "ok")
	becomes(t, keys{"a": "644 " + large, "b": "644 small", "secret": "600 hunter2"}, f.files)
	testkit.Equal(t, len(testkit.Value(os.ReadDir(f.dir))), 4, "entries, with the record")
	testkit.Equal(t, p.Stderr.Lines("hunter2"), nil, "lines with the Secret's value")
}
