package command_test

import (
	"encoding/json"
	"errors"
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
	"github.com/steadywatch/steadywatch/test/rig"
)

const listen = " --listen 127.0.0.1:0 "

// until polls until look finds no problem.
func (p *process) until(look func() (problem string)) {
	p.t.Helper()
	rig.Await(p.t, func() error {
		if problem := look(); problem != "" {
			return errors.New(problem)
		}
		return nil
	})
}

// mismatch is empty if path answers with the code, and a body that matches.
func (p *process) mismatch(path string, want int, pattern string) string {
	p.t.Helper()
	if code, body := p.Get(path); code != want || !regexp.MustCompile(pattern).MatchString(body) {
		return fmt.Sprintf("%s answers %d %q, want %d and %s", path, code, body, want, pattern)
	}
	return ""
}

func (p *process) awaitAnswer(path string, want int, pattern string) {
	p.t.Helper()
	p.until(func() string { return p.mismatch(path, want, pattern) })
}

// awaitReadyz also checks that /livez passes all the while.
func (p *process) awaitReadyz(want int, pattern string) {
	p.t.Helper()
	p.until(func() string {
		problem := p.mismatch("/readyz", want, pattern)
		if dead := p.mismatch("/livez", http.StatusOK, "ok"); dead != "" {
			p.t.Fatal(dead)
		}
		return problem
	})
}

// metric returns the one series that starts so.
func (p *process) metric(prefix string) float64 {
	p.t.Helper()
	_, body := p.Get("/metrics")
	found := regexp.MustCompile(`(?m)^`+regexp.QuoteMeta(prefix)+`\S* (\S+)$`).FindAllStringSubmatch(body, -1)
	if len(found) != 1 {
		p.t.Fatalf("%d series start with %s, want 1", len(found), prefix)
	}
	value, err := strconv.ParseFloat(found[0][1], 64)
	rig.Must(p.t, err)
	return value
}

func (p *process) awaitMetric(prefix string, want float64) {
	p.t.Helper()
	p.until(func() string {
		if got := p.metric(prefix); got != want {
			return fmt.Sprintf("%s is %v, want %v", prefix, got, want)
		}
		return ""
	})
}

func (p *process) awaitAboveZero(prefix string) {
	p.t.Helper()
	p.until(func() string {
		if p.metric(prefix) <= 0 {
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
			p := follow(t, "cm -n "+ns+listen+"--max-silence "+maxSilence.String(), flag)
			p.awaitReadyz(http.StatusOK, "ok")

			outage, stillReady := proxy.Inject(tc.fault), time.Now()
			p.until(func() string {
				asked := time.Now() // The answer may reach a busy test much later.
				if code, _ := p.Get("/readyz"); code != http.StatusOK {
					return ""
				}
				stillReady = asked
				return "/readyz still passes"
			})
			p.awaitReadyz(http.StatusServiceUnavailable, fmt.Sprintf(`^configmaps in %q is not live: .*(%s)`, ns, tc.words))
			var status struct {
				Alive, Ready bool
				Streams      []struct{ LastProof time.Time }
			}
			_, body := p.Get("/statusz")
			rig.Must(t, json.Unmarshal([]byte(body), &status))
			if !status.Alive || status.Ready || len(status.Streams) != 1 {
				t.Fatalf("/statusz: %s", body)
			}
			silence := stillReady.Sub(status.Streams[0].LastProof)
			if t.Logf("/readyz last passed %v after the last proof of life", silence); silence > maxSilence {
				t.Errorf("want at most %v", maxSilence)
			}
			p.awaitMetric(`steadywatch_streams{live="false"`, 1)
			p.awaitAboveZero(fmt.Sprintf(`steadywatch_reconnects_total{cause=%q`, cause))
			if got := p.metric("steadywatch_stalls_total"); cause == "stalled" && got == 0 {
				t.Error("the stall was not counted")
			}
			p.until(func() string {
				p.awaitReadyz(http.StatusServiceUnavailable, "is not live")
				if p.metric("steadywatch_silence_seconds") <= maxSilence.Seconds() {
					return "the silence does not outgrow --max-silence"
				}
				return ""
			})

			outage.Lift()
			p.awaitReadyz(http.StatusOK, "ok")
			p.awaitMetric(`steadywatch_streams{live="true"`, 1)
		})
	}
}

func TestStuckHandlerFailsLivez(t *testing.T) {
	t.Parallel()
	r, w := pipe(t)
	p := followInto(t, w, "cm -o json --max-silence 2s -n "+overfull(t)+listen)
	p.awaitAnswer("/livez", http.StatusServiceUnavailable, "handler is stuck")
	p.awaitAnswer("/readyz", http.StatusServiceUnavailable, "configmaps in .* is not live: .*handler is stuck")
	p.awaitMetric(`steadywatch_streams{live="false"`, 1)

	rig.Must(t, json.NewDecoder(r).Decode(new(json.RawMessage)))
	p.awaitAnswer("/livez", http.StatusOK, "ok")
	p.awaitAnswer("/readyz", http.StatusOK, "ok")
	if spent := p.metric("steadywatch_handler_duration_seconds_sum"); spent < 2 {
		t.Errorf("the handler took %v s, want at least 2", spent)
	}
}

func TestReadyzWaitsForALateCRD(t *testing.T) {
	t.Parallel()
	ns, crd := namespaceWith(t), controlplane.NewCRD("Widget")
	p := follow(t, crd.Name()+" -o name -n "+ns+listen)
	p.awaitReadyz(http.StatusServiceUnavailable, "^"+crd.Name()+" is not live: .*the server has no resource")
	notLive := fmt.Sprintf(`steadywatch_streams{live="false",resource=%q`, crd.Name())
	p.awaitMetric(notLive, 1)
	p.awaitMetric("steadywatch_audit_repairs_total", 0)

	cluster.InstallCRD(t, crd)
	p.awaitReadyz(http.StatusOK, "ok")
	p.awaitMetric(notLive, 0)
	_, err := cluster.Dynamic.Resource(crd.Resource()).Namespace(ns).Create(t.Context(), &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": crd.Resource().GroupVersion().String(), "kind": crd.Kind, "metadata": map[string]any{"name": "first"},
	}}, metav1.CreateOptions{})
	rig.Must(t, err)
	p.Await(p.Stdout, "/first\n")
}

func TestMetricsFollowTheStream(t *testing.T) {
	t.Parallel()
	events := func(typ string) string {
		return fmt.Sprintf(`steadywatch_events_total{resource="configmaps",type=%q,watcher="follow"}`, typ)
	}
	ns := namespaceWith(t, "a", "b")
	proxy, flag := startProxy(t)
	p := follow(t, "cm --max-silence 4s --audit-every 2s -n "+ns+listen, flag)
	p.awaitReadyz(http.StatusOK, "ok")
	p.awaitMetric(events("ADDED"), 2)
	p.awaitMetric("steadywatch_objects", 2)

	update(t, ns, "a", "2")
	p.awaitMetric(events("MODIFIED"), 1)
	remove(t, ns, "b")
	p.awaitMetric(events("DELETED"), 1)
	p.awaitMetric("steadywatch_objects", 1)
	p.awaitMetric("steadywatch_handler_duration_seconds_count", 4)
	p.awaitAboveZero("steadywatch_audits_total")
	p.awaitMetric("steadywatch_audit_repairs_total", 0)

	loss := proxy.Inject(faults.DropEvents())
	p.until(func() string { // A watch that was open before the fault may still deliver.
		if loss.Fired() == 0 {
			create(t, ns, fmt.Sprint("c", time.Now().UnixNano()), "")
			return "no event was dropped"
		}
		return ""
	})
	p.awaitAboveZero("steadywatch_audit_repairs_total")
	p.awaitAboveZero("steadywatch_relists_total")

	p.awaitMetric("steadywatch_rollbacks_total", 0)
	p.awaitMetric("steadywatch_handler_retries_total", 0)
	p.awaitAboveZero("go_goroutines")
	p.awaitAboveZero("process_start_time_seconds")
	if _, body := p.Get("/metrics"); strings.Contains(body, ns) {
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
				p := follow(t, "cm -n "+ns+listen+logging, tc.kubeconfig, "--token", tc.token)
				p.awaitReadyz(tc.code, tc.readyz)
				shown := map[string]string{}
				for _, path := range []string{"/livez", "/readyz", "/statusz", "/metrics"} {
					_, shown[path] = p.Get(path)
				}
				p.Await(p.Stderr, "stream is (not )?live")
				p.Signal(os.Interrupt).Exits(0)
				shown["the log"] = p.Stderr.String()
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
	first := follow(t, "cm -n "+ns+listen)
	second := follow(t, "cm -n "+ns+" --listen "+first.Listening())
	second.Exits(1)
	second.Await(second.Stderr, `--listen: .*`+first.Listening()+`.*address already in use`)
	second.printed()
}

func TestASilentClientIsCutOffAndDelaysNoExit(t *testing.T) {
	t.Parallel()
	p := follow(t, "cm -n "+namespaceWith(t)+listen)
	dial := func() net.Conn {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", p.Listening())
		rig.Must(t, err)
		t.Cleanup(func() { conn.Close() })
		rig.Must(t, conn.SetDeadline(time.Now().Add(rig.Timeout)))
		return conn
	}
	_, err := io.ReadAll(dial())
	rig.Must(t, err)

	dial()
	p.awaitReadyz(http.StatusOK, "ok")
	p.Signal(os.Interrupt).Exits(0)
}
