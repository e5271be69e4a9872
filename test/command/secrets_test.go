package command_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/steadywatch/steadywatch/filestore"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/natsbed"
	"github.com/steadywatch/steadywatch/test/rig"
)

// anyPassword matches those that begin with "hunter", also in base64.
var anyPassword = regexp.MustCompile(`hunter|aHVudGVy`)

// applySecret uses kubectl, which copies the password into an annotation.
func applySecret(t *testing.T, ns, password string) {
	t.Helper()
	manifest := fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"db"},"stringData":{"password":%q}}`, password)
	command(t, kubectl, "apply", "--validate=false", "-n", ns, "-f", save(t, manifest)).Start().Exits(0)
}

// passwordsUnder returns the files that have one.
func passwordsUnder(t *testing.T, dir string) (files string) {
	t.Helper()
	rig.Must(t, filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.Type().IsRegular() && anyPassword.MatchString(testkit.Read(t, path)) {
			files += path + "\n"
		}
		return err
	}))
	return files
}

func TestADiffOfSecretsResumesWithNoValueSaved(t *testing.T) {
	t.Parallel()
	ns, dir := cluster.Namespace(t), t.TempDir()
	applySecret(t, ns, "hunter1")
	follow(t, "secrets -o diff --exit-on-sync -n "+ns, "--state", dir).exitsQuietly(0)
	applySecret(t, ns, "hunter2")
	command(t, kubectl, "label", "-n", ns, "secret/db", "team=a").Start().Exits(0)

	p := follow(t, "secrets -o diff --exit-after 2 -n "+ns, "--state", dir).exitsQuietly(0)
	p.Await(p.Stdout, `\A\S+  MODIFIED  secrets .*\n  ~ data.password: .*\n  ~ .*last-applied.*\n\S+  MODIFIED  secrets .*\n  \+ metadata.labels.*\n\z`)
	testkit.Equal(t, anyPassword.FindString(p.Stdout.String()), "")
	testkit.Equal(t, passwordsUnder(t, dir), "")
}

func TestOmitSendsNoValueToAWebhookOrNATS(t *testing.T) {
	t.Parallel()
	ns, bed := cluster.Namespace(t), natsbed.Start(t, 1)
	applySecret(t, ns, "hunter1")
	posted := new(testkit.Log)
	hook := receiver(t, func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(posted, r.Body) })
	const flags = "secrets --keep-objects --secret-values omit --exit-after 2 -n "
	runs := []*process{
		follow(t, flags+ns, "--webhook", hook, "--on-change", "object.data.password"),
		follow(t, flags+ns, "--webhook", hook, "--metadata-only"),
		follow(t, flags+ns, "--nats", bed.URL()),
	}
	js := bed.JetStream()
	rig.Await(t, func() error {
		stream, err := js.Stream(t.Context(), "STEADYWATCH")
		if err == nil && (stream.CachedInfo().State.Msgs < 1 || strings.Count(posted.String(), "ADDED") < 2) {
			return fmt.Errorf("not all have begun: %s", posted)
		}
		return err
	})
	applySecret(t, ns, "hunter2")
	for _, p := range runs {
		p.Exits(0)
	}

	for _, m := range messages(t, streamOf(t, js, "STEADYWATCH")) {
		_, _ = posted.Write(m.Data)
	}
	sent := posted.String()
	testkit.Equal(t, anyPassword.FindString(sent), "")
	testkit.Equal(t, strings.Count(sent, `"oldObject"`), 3)
	testkit.Equal(t, strings.Count(sent, `last-applied-configuration":null`), 9)
	testkit.Equal(t, strings.Count(sent, `"data":{"password":null}`), 6)
}

// oldSecrets returns a directory and its content: the sample of a state that has
// Secrets' values, as if it came from this cluster.
func oldSecrets(t *testing.T) (dir string, content values) {
	t.Helper()
	packed, err := gzip.NewReader(strings.NewReader(testkit.Read(t, "../../testdata/state-1-secrets.db.gz")))
	rig.Must(t, err)
	file, err := io.ReadAll(packed)
	rig.Must(t, err)
	dir, content = t.TempDir(), values{}
	rig.Must(t, os.WriteFile(filepath.Join(dir, "state.db"), file, 0o600))
	store, err := filestore.Open(dir)
	rig.Must(t, err)
	defer store.Close()
	rig.Must(t, store.Commit(t.Context(), values{"meta": fmt.Appendf(nil, `{"format":1,"server":%q}`, cluster.Config().Host)}, nil))
	rig.Must(t, store.Scan(t.Context(), "", func(key string, value []byte) error {
		content[key] = bytes.Clone(value)
		return nil
	}))
	return dir, content
}

func TestTheCommandRidsOldStateOfSecretsValues(t *testing.T) {
	t.Parallel()
	dir, content := oldSecrets(t)
	disk := t.TempDir()
	bed := natsbed.Start(t, 1, func(o *server.Options) { o.StoreDir = disk })
	rig.Must(t, openStore(t, bed.URL(), "job").Commit(t.Context(), content, nil))

	ns := namespaceWith(t, "a")
	for state, files := range map[string]string{dir: dir, bed.URL() + "/job": disk} {
		rig.Await(t, func() error {
			if passwordsUnder(t, files) == "" {
				return fmt.Errorf("%s begins without a password", files)
			}
			return nil
		})
		follow(t, "cm -o name --keep-objects --exit-on-sync -n "+ns, "--state", state).exitsQuietly(0).printed("configmap/a")
		testkit.Equal(t, passwordsUnder(t, files), "")
	}
	after := contents(t, openStore(t, bed.URL(), "job"))
	for key := range content {
		testkit.Equal(t, after[key] != nil, true)
	}
}
