package cli_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/test/controlplane"
)

const listen = " --listen 127.0.0.1:0 "

// monitor asks a process that was started with listen.
type monitor struct {
	*process
	address string
}

func (p *process) monitor() monitor {
	p.t.Helper()
	const pattern = `serving health and metrics.*(127\.0\.0\.1:[1-9]\d*).*\n`
	p.await(&p.stderr, pattern)
	return monitor{p, regexp.MustCompile(pattern).FindStringSubmatch(p.stderr.String())[1]}
}

func (m monitor) get(path string) (code int, body string) {
	m.t.Helper()
	req, err := http.NewRequestWithContext(m.t.Context(), http.MethodGet, "http://"+m.address+path, nil)
	must(m.t, err)
	resp, err := (&http.Client{Timeout: patience}).Do(req)
	must(m.t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	must(m.t, err)
	return resp.StatusCode, string(text)
}

// until polls until look finds nothing amiss.
func (m monitor) until(look func() (amiss string)) {
	m.t.Helper()
	deadline := time.Now().Add(patience)
	for amiss := look(); amiss != ""; amiss = look() {
		if time.Now().After(deadline) {
			m.t.Fatal(amiss)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// mismatch is empty if path answers with the code, and a body that matches.
func (m monitor) mismatch(path string, want int, pattern string) string {
	m.t.Helper()
	if code, body := m.get(path); code != want || !regexp.MustCompile(pattern).MatchString(body) {
		return fmt.Sprintf("%s answers %d %q, want %d and %s", path, code, body, want, pattern)
	}
	return ""
}

func (m monitor) awaitAnswer(path string, want int, pattern string) {
	m.t.Helper()
	m.until(func() string { return m.mismatch(path, want, pattern) })
}

// awaitReadyz also checks that /livez passes all the while.
func (m monitor) awaitReadyz(want int, pattern string) {
	m.t.Helper()
	m.until(func() string {
		amiss := m.mismatch("/readyz", want, pattern)
		if dead := m.mismatch("/livez", http.StatusOK, "ok"); dead != "" {
			m.t.Fatal(dead)
		}
		return amiss
	})
}

// metric returns the one series that starts so.
func (m monitor) metric(prefix string) float64 {
	m.t.Helper()
	_, body := m.get("/metrics")
	found := regexp.MustCompile(`(?m)^`+regexp.QuoteMeta(prefix)+`\S* (\S+)$`).FindAllStringSubmatch(body, -1)
	if len(found) != 1 {
		m.t.Fatalf("%d series start with %s, want 1", len(found), prefix)
	}
	value, err := strconv.ParseFloat(found[0][1], 64)
	must(m.t, err)
	return value
}

func (m monitor) awaitMetric(prefix string, want float64) {
	m.t.Helper()
	m.until(func() string {
		if got := m.metric(prefix); got != want {
			return fmt.Sprintf("%s is %v, want %v", prefix, got, want)
		}
		return ""
	})
}

func (m monitor) awaitAboveZero(prefix string) {
	m.t.Helper()
	m.until(func() string {
		if m.metric(prefix) <= 0 {
			return prefix + " has not moved"
		}
		return ""
	})
}

func TestOutageFailsReadyzAndNeverLivez(t *testing.T) {
	t.Parallel()
	const maxSilence = 10 * time.Second
	for cause, tc := range map[string]struct {
		fault faults.Fault
		words string
	}{
		"unreachable": {faults.Refuse(), `127\.0\.0\.1`},
		"stalled":     {faults.Stall(), `stalled|no sign of life`},
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			ns := namespaceWith(t, "a")
			proxy, flag := startProxy(t)
			m := follow(t, "cm -n "+ns+listen+"--max-silence "+maxSilence.String(), flag).monitor()
			m.awaitReadyz(http.StatusOK, "ok")

			outage := proxy.Inject(tc.fault)
			m.awaitReadyz(http.StatusServiceUnavailable, fmt.Sprintf(`^configmaps in %q is not live: .*(%s)`, ns, tc.words))
			noticed := time.Now()
			var status struct {
				Alive, Ready bool
				Streams      []struct{ LastProof time.Time }
			}
			_, body := m.get("/statusz")
			must(t, json.Unmarshal([]byte(body), &status))
			if !status.Alive || status.Ready || len(status.Streams) != 1 {
				t.Fatalf("/statusz: %s", body)
			}
			silence := noticed.Sub(status.Streams[0].LastProof)
			if t.Logf("/readyz failed %v after the last proof of life", silence); silence > maxSilence {
				t.Errorf("want at most %v", maxSilence)
			}
			m.awaitMetric(`steadywatch_streams{live="false"`, 1)
			m.awaitAboveZero(fmt.Sprintf(`steadywatch_reconnects_total{cause=%q`, cause))
			if got := m.metric("steadywatch_stalls_total"); cause == "stalled" && got == 0 {
				t.Error("the stall was not counted")
			}
			m.until(func() string {
				m.awaitReadyz(http.StatusServiceUnavailable, "is not live")
				if m.metric("steadywatch_silence_seconds") <= maxSilence.Seconds() {
					return "the silence does not outgrow --max-silence"
				}
				return ""
			})

			outage.Lift()
			m.awaitReadyz(http.StatusOK, "ok")
			m.awaitMetric(`steadywatch_streams{live="true"`, 1)
		})
	}
}

func TestStuckHandlerFailsLivez(t *testing.T) {
	t.Parallel()
	r, w := pipe(t)
	m := followInto(t, w, "cm -o json --max-silence 2s -n "+overfull(t)+listen).monitor()
	m.awaitAnswer("/livez", http.StatusServiceUnavailable, "handler is stuck")
	m.awaitAnswer("/readyz", http.StatusServiceUnavailable, "configmaps in .* is not live: .*handler is stuck")
	m.awaitMetric(`steadywatch_streams{live="false"`, 1)

	must(t, json.NewDecoder(r).Decode(new(json.RawMessage)))
	m.awaitAnswer("/livez", http.StatusOK, "ok")
	m.awaitAnswer("/readyz", http.StatusOK, "ok")
	if spent := m.metric("steadywatch_handler_duration_seconds_sum"); spent < 2 {
		t.Errorf("the handler took %v s, want at least 2", spent)
	}
}

func TestReadyzWaitsForALateCRD(t *testing.T) {
	t.Parallel()
	ns, crd := namespaceWith(t), controlplane.NewCRD("Widget")
	m := follow(t, crd.Name()+" -o name -n "+ns+listen).monitor()
	m.awaitReadyz(http.StatusServiceUnavailable, "^"+crd.Name()+" is not live: .*the server has no resource")
	notLive := fmt.Sprintf(`steadywatch_streams{live="false",resource=%q`, crd.Name())
	m.awaitMetric(notLive, 1)
	m.awaitMetric("steadywatch_audit_repairs_total", 0)

	cluster.InstallCRD(t, crd)
	m.awaitReadyz(http.StatusOK, "ok")
	m.awaitMetric(notLive, 0)
	_, err := cluster.Dynamic.Resource(crd.Resource()).Namespace(ns).Create(t.Context(), &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": crd.Resource().GroupVersion().String(), "kind": crd.Kind, "metadata": map[string]any{"name": "first"},
	}}, metav1.CreateOptions{})
	must(t, err)
	m.await(&m.stdout, "/first\n")
}

func TestMetricsFollowTheStream(t *testing.T) {
	t.Parallel()
	events := func(typ string) string {
		return fmt.Sprintf(`steadywatch_events_total{resource="configmaps",type=%q,watcher="follow"}`, typ)
	}
	ns := namespaceWith(t, "a", "b")
	proxy, flag := startProxy(t)
	m := follow(t, "cm --max-silence 4s --audit-every 2s -n "+ns+listen, flag).monitor()
	m.awaitReadyz(http.StatusOK, "ok")
	m.awaitMetric(events("ADDED"), 2)
	m.awaitMetric("steadywatch_objects", 2)

	update(t, ns, "a", "2")
	m.awaitMetric(events("MODIFIED"), 1)
	remove(t, ns, "b")
	m.awaitMetric(events("DELETED"), 1)
	m.awaitMetric("steadywatch_objects", 1)
	m.awaitMetric("steadywatch_handler_duration_seconds_count", 4)
	m.awaitAboveZero("steadywatch_audits_total")
	m.awaitMetric("steadywatch_audit_repairs_total", 0)

	loss := proxy.Inject(faults.DropEvents())
	m.until(func() string { // A watch that was open before the fault may still deliver.
		if loss.Fired() == 0 {
			create(t, ns, fmt.Sprint("c", time.Now().UnixNano()), "")
			return "no event was dropped"
		}
		return ""
	})
	m.awaitAboveZero("steadywatch_audit_repairs_total")
	m.awaitAboveZero("steadywatch_relists_total")

	m.awaitMetric("steadywatch_rollbacks_total", 0)
	m.awaitMetric("steadywatch_handler_retries_total", 0)
	m.awaitAboveZero("go_goroutines")
	m.awaitAboveZero("process_start_time_seconds")
	if _, body := m.get("/metrics"); strings.Contains(body, ns) {
		t.Error("a label holds the namespace")
	}
}

func TestTokensStaySecret(t *testing.T) {
	t.Parallel()
	ns, reader := namespaceWith(t, "a"), cluster.User(t)
	reader.Grant(t, ns, corev1.Resource("configmaps"), "list", "watch")
	proxy, unreachable := startProxy(t)
	proxy.Inject(faults.Refuse())
	direct := "--kubeconfig=" + cluster.Kubeconfig()
	for name, tc := range map[string]struct {
		kubeconfig, token string
		code              int
		readyz            string
	}{
		"accepted":    {direct, reader.Token(t), http.StatusOK, "ok"},
		"forbidden":   {direct, cluster.User(t).Token(t), http.StatusServiceUnavailable, "forbidden"},
		"rejected":    {direct, "not-a-token-that-was-issued", http.StatusServiceUnavailable, "unauthorized"},
		"unreachable": {unreachable, reader.Token(t), http.StatusServiceUnavailable, `127\.0\.0\.1`},
	} {
		for _, logging := range []string{"-v", "-v=10 --log-format json"} {
			t.Run(name+" "+logging, func(t *testing.T) {
				m := follow(t, "cm -n "+ns+listen+logging, tc.kubeconfig, "--token", tc.token).monitor()
				m.awaitReadyz(tc.code, tc.readyz)
				shown := map[string]string{}
				for _, path := range []string{"/livez", "/readyz", "/statusz", "/metrics"} {
					_, shown[path] = m.get(path)
				}
				m.await(&m.stderr, "stream is (not )?live")
				m.signal(os.Interrupt).exits(0)
				shown["the log"] = m.stderr.String()
				for where, text := range shown {
					for part := range strings.SplitSeq(tc.token, ".") {
						if text == "" || strings.Contains(text, part) {
							t.Errorf("%s is empty, or shows the token", where)
						}
					}
				}
			})
		}
	}
}

func TestBusyAddressFailsAtOnce(t *testing.T) {
	t.Parallel()
	ns := namespaceWith(t, "a")
	first := follow(t, "cm -n "+ns+listen).monitor()
	second := follow(t, "cm -n "+ns+" --listen "+first.address).exits(1)
	second.await(&second.stderr, `--listen: .*`+first.address+`.*address already in use`)
	second.printed()
}

func TestASilentClientIsCutOffAndDelaysNoExit(t *testing.T) {
	t.Parallel()
	m := follow(t, "cm -n "+namespaceWith(t)+listen).monitor()
	dial := func() net.Conn {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", m.address)
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		must(t, conn.SetDeadline(time.Now().Add(patience)))
		return conn
	}
	_, err := io.ReadAll(dial())
	must(t, err)

	dial()
	m.awaitReadyz(http.StatusOK, "ok")
	m.signal(os.Interrupt).exits(0)
}
