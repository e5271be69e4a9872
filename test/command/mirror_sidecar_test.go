package command_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

func (f folder) sidecar(variables ...string) *rig.Process {
	return command(f.t, executable, "mirror", "--k8s-sidecar").
		Env("NAMESPACE="+f.namespace, "FOLDER="+f.dir, "HEALTH_HOST=127.0.0.1", "HEALTH_PORT=0").Env(variables...).Start()
}

func labelled(name, label, value string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: keys{label: value}}
}

func inFolder(meta metav1.ObjectMeta, folder string) metav1.ObjectMeta {
	meta.Annotations = keys{"k8s-sidecar-target-directory": folder}
	return meta
}

// asGrafanaSetsIt is the environment that Grafana's chart gives a sidecar.
func asGrafanaSetsIt(what string, r *requestLog) []string {
	return []string{
		"METHOD=WATCH", "LABEL=grafana_" + what, "RESOURCE=both", "REQ_USERNAME=admin", "REQ_PASSWORD=prom-operator",
		"REQ_URL=" + r.URL + "/api/admin/provisioning/" + what + "s/reload", "REQ_METHOD=POST",
	}
}

func TestTheSidecarOfGrafanasDashboards(t *testing.T) {
	t.Parallel()
	f, want := newFolder(t), keys{"team/t.json": "644 t", "other/o.json": "644 o", "s.json": "644 s"}
	for i := range 300 {
		f.put(labelled(fmt.Sprint("d", i), "grafana_dashboard", "1"), keys{fmt.Sprint(i, ".json"): "{}"})
		want[fmt.Sprint(i, ".json")] = "644 {}"
	}
	f.put(inFolder(labelled("relative", "grafana_dashboard", ""), "team"), keys{"t.json": "t"})
	f.put(inFolder(labelled("absolute", "grafana_dashboard", "1"), f.dir+"/other/"), keys{"o.json": "o"})
	f.put(inFolder(labelled("outside", "grafana_dashboard", "1"), filepath.Dir(f.dir)), keys{"x.json": "x"})
	f.put(labelled("unlabelled", "grafana_datasource", "1"), keys{"u.yaml": "u"})
	f.putSecret(labelled("secret", "grafana_dashboard", "1"), keys{"s.json": "s"})
	grafana := f.newRequestLog()
	p := f.sidecar(append(asGrafanaSetsIt("dashboard", grafana), "WATCH_SERVER_TIMEOUT=3600", "IGNORE_ALREADY_PROCESSED=true")...)
	p.Answers("/healthz", http.StatusOK, "ok")
	testkit.Equal(t, f.files(), want, "the files once it is ready")
	p.Await(p.Stderr, `"msg":"these variables of k8s-sidecar have no effect","variables":"WATCH_SERVER_TIMEOUT,IGNORE_ALREADY_PROCESSED"`)

	const reload = "POST /api/admin/provisioning/dashboards/reload admin:prom-operator with "
	becomes(t, []string{reload + "303 files"}, grafana.requests.All)
	remove(t, f.namespace, "relative")
	becomes(t, []string{reload + "303 files", reload + "302 files"}, grafana.requests.All)
	testkit.Equal(t, p.Stderr.Lines("prom-operator"), nil, "lines with the password")
}

func TestTheSidecarsOfGrafanasDatasources(t *testing.T) {
	t.Parallel()
	f := newFolder(t)
	f.putSecret(labelled("loki", "grafana_datasource", "1"), keys{"ds.yaml": "loki"})
	f.put(labelled("off", "grafana_datasource", "0"), keys{"ds.yaml": "off"})
	grafana, name := f.newRequestLog(), "namespace_"+f.namespace
	variables := append(asGrafanaSetsIt("datasource", grafana), "LABEL_VALUE=1", "UNIQUE_FILENAMES=True", "DEFAULT_FILE_MODE=0440")

	// In an init container, Grafana cannot answer yet.
	away := f.newRequestLog()
	away.Close()
	f.sidecar(append(variables, "METHOD=LIST", "REQ_URL="+away.URL)...).Exits(0)
	testkit.Equal(t, f.files(), keys{name + ".secret_loki.ds.yaml": "440 loki"}, "the files")

	rig.Must(t, os.RemoveAll(f.dir))
	taken := testkit.Value(url.Parse(grafana.URL)).Port()
	p := f.sidecar(append(variables, "REQ_SKIP_INIT=true", "HEALTH_PORT="+taken, "LOG_FORMAT=logfmt", "LOG_LEVEL=warn")...)
	p.Await(p.Stderr, "not serving health and metrics")
	becomes(t, keys{name + ".secret_loki.ds.yaml": "440 loki"}, f.files)
	becomes(t, false, func() bool { // The record says when no reload is owed.
		record := testkit.Value(filepath.Glob(f.dir + "/.steadywatch-????????????????"))
		return strings.Contains(testkit.Read(t, record[0]), "Reload")
	})
	f.put(labelled("off", "grafana_datasource", "1"), keys{"ds.yaml": "on"})
	becomes(t, []string{"POST /api/admin/provisioning/datasources/reload admin:prom-operator with 2 files"}, grafana.requests.All)
}

func TestASidecarsScriptNamesPayloadAndDownloads(t *testing.T) {
	t.Parallel()
	f := newFolder(t)
	app, store, other := f.newRequestLog(), f.newRequestLog(), f.newRequestLog()
	f.put(metav1.ObjectMeta{Name: "named"}, keys{
		"a.url": store.URL + "/a\n", "b.url": other.URL + "/b", "c.url": store.URL + "/c?to=" + other.URL, "d.url": store.URL + "/?to=/d",
	})
	f.put(labelled("not-named", "any", "1"), keys{"x": "x"})
	f.putSecret(labelled("labelled", "any", "1"), keys{"s": "s"})
	home := t.TempDir()
	rig.Must(t, os.WriteFile(home+"/script", []byte(`echo ran >"$FOLDER/by-script"; chmod 644 "$FOLDER/by-script"`), 0o644))
	rig.Must(t, os.WriteFile(home+"/password", []byte("\uFEFFpässword\r\n"), 0o600))
	f.sidecar(
		"METHOD=LIST", "LABEL=any", "RESOURCE=both", "RESOURCE_NAME=configmap/named, elsewhere/secret/x", "SCRIPT="+home+"/script",
		"REQ_URL="+app.URL, "REQ_METHOD=post", "REQ_PAYLOAD=not json", "REQ_USERNAME=me", "REQ_PASSWORD=old", "REQ_PASSWORD_FILE="+home+"/password",
		"STEADYWATCH_DOWNLOAD_FROM="+store.Listener.Addr().String(),
	).Exits(0)
	testkit.Equal(t, f.files(), keys{"a": "644 from /a", "d": "644 from /d", "s": "644 s", "by-script": "644 ran\n"}, "the files")
	testkit.Equal(t, app.requests.All(), []string{"POST / me:p\xe4ssword application/json \"not json\" with 4 files"}, "the reloads")
	testkit.Equal(t, other.requests.All(), nil, "requests to a host that is not listed")
	testkit.Equal(t, strings.Contains(fmt.Sprint(store.requests.All()), "me:"), false, "a download had the credentials")
}

func TestAHangingDownloadAndARedirectHoldUpNoFile(t *testing.T) {
	t.Parallel()
	f := newFolder(t)
	hanging := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	t.Cleanup(hanging.Close)
	f.put(labelled("b", "any", "1"), keys{"b": "plain", "c": "plain"})
	p := f.sidecar("LABEL=any", "STEADYWATCH_DOWNLOAD_FROM="+hanging.Listener.Addr().String(), "REQ_URL="+f.newRequestLog().URL+"?to=/login", "METHOD=SLEEP")
	p.Answers("/healthz", http.StatusOK, "ok")
	p.Await(p.Stderr, `(?s)"variables":"METHOD".*reload failed.*answered 302`)

	f.put(labelled("a", "any", "1"), keys{"b.url": hanging.URL})
	p.Answers("/metrics", http.StatusOK, `steadywatch_mirror_pending_files{watcher="mirror"} 1`)
	status, _ := p.Get("/healthz")
	testkit.Equal(t, status, http.StatusOK, "/healthz during the download")
	rig.Must(t, os.Remove(f.dir+"/c"))
	becomes(t, keys{"b": "644 plain", "c": "644 plain"}, f.files)
}
