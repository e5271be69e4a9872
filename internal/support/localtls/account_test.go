package localtls

import (
	"context"
	"crypto/rand"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// project replaces the files of dir as the kubelet does: all at once, behind links.
func project(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	data := filepath.Join(dir, ".."+rand.Text())
	for name, content := range files {
		testkit.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(data, name)), 0o700))
		testkit.Must(t, os.WriteFile(filepath.Join(data, name), []byte(content), 0o600))
	}
	testkit.Must(t, os.Symlink(data, filepath.Join(dir, "..next")))
	testkit.Must(t, os.Rename(filepath.Join(dir, "..next"), filepath.Join(dir, "..data")))
	for _, link := range testkit.Value(filepath.Glob(filepath.Join(dir, "[^.]*"))) {
		testkit.Must(t, os.Remove(link))
	}
	for _, entry := range testkit.Value(os.ReadDir(data)) {
		testkit.Must(t, os.Symlink(filepath.Join("..data", entry.Name()), filepath.Join(dir, entry.Name())))
	}
}

func TestCopyFollowsTheServiceAccount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from, to, c := t.TempDir(), t.TempDir(), testkit.Value(New())
		project(t, from, map[string]string{"token": "first\n", "ca.crt": "old", "namespace": "shop", "more/labels": "x"})
		account := testkit.Value(c.CopyAccount(from, to))
		var log testkit.Log
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go account.Run(ctx, slog.New(slog.NewTextHandler(&log, nil)))
		check := func(token, authority string) {
			t.Helper()
			time.Sleep(3*copyEvery + copyEvery/7)
			testkit.Equal(t, testkit.Read(t, filepath.Join(to, "token")), token)
			testkit.Equal(t, testkit.Read(t, filepath.Join(to, "ca.crt")), string(c.Config("").CAData)+authority)
			testkit.Equal(t, testkit.Value(os.Stat(filepath.Join(to, "token"))).Mode().Perm(), 0o644)
		}
		check("first\n", "old")
		testkit.Equal(t, testkit.Read(t, filepath.Join(to, "more/labels")), "x")
		unchanged := testkit.Value(os.Stat(filepath.Join(to, "namespace")))

		project(t, from, map[string]string{"token": "", "ca.crt": "new", "namespace": "shop"})
		check("first\n", "new")
		project(t, from, map[string]string{"token": "second", "ca.crt": "new", "namespace": "shop"})
		check("second", "new")

		testkit.Equal(t, []bool{account.HasHad("first"), account.HasHad("second"), account.HasHad("")}, []bool{true, true, false})
		testkit.Equal(t, []int{len(log.Lines("token is empty")), len(log.Lines("up to date again"))}, []int{1, 1})
		if _, err := os.Stat(filepath.Join(to, "more/labels")); err == nil {
			t.Error("a removed file is still in the copy")
		}
		if !os.SameFile(unchanged, testkit.Value(os.Stat(filepath.Join(to, "namespace")))) {
			t.Error("a file that has not changed was replaced")
		}
	})
}

// The kubeconfig names the account's own file, so a client may read a new token before it is copied.
func TestANewTokenIsKnownBeforeItIsCopied(t *testing.T) {
	from := t.TempDir()
	project(t, from, map[string]string{"token": "first"})
	account := testkit.Value(testkit.Value(New()).CopyAccount(from, t.TempDir()))
	project(t, from, map[string]string{"token": "second\n"})
	testkit.Equal(t, []bool{account.HasHad("second"), account.HasHad("first"), account.HasHad("other")}, []bool{true, true, false})
	project(t, from, map[string]string{"token": ""})
	testkit.Equal(t, account.HasHad(""), false)
}

func TestProxyKnowsItsOwnAddresses(t *testing.T) {
	s := testkit.Value(Open(t.Context(), "", ""))
	defer s.Close()
	port := s.Address()[len("127.0.0.1"):]
	for host, want := range map[string]bool{
		"127.0.0.1" + port: true, "LOCALHOST" + port: true, "kubernetes.default.svc" + port: true,
		"127.0.0.1:1": false, "127.0.0.2" + port: false, "example.com" + port: false, "kubernetes.default.svc": false,
	} {
		testkit.Equal(t, s.IsTargetOf(&rest.Config{Host: "https://" + host}), want, host)
	}
}
