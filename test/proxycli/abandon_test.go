package proxycli_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/test/controlplane"
)

const abandonAfter = 4 * time.Second

func expecting(t *testing.T, resource string, flags ...string) (*process, *client) {
	t.Helper()
	return sidecar(t, append(flags, "--expect", resource, "--abandon-after", abandonAfter.String(), "--listen=127.0.0.1:0")...)
}

func abandoned(resource string, n int) string {
	return fmt.Sprintf("steadywatch_abandoned_watches_total{resource=%q,watcher=\"proxy\"} %d\n", resource, n)
}

// staysAlive lets time pass. The log would show a failure that has since ended.
func (p *process) staysAlive(d time.Duration) {
	p.t.Helper()
	time.Sleep(d)
	if code, body := p.monitor("/livez"); code != http.StatusOK || strings.Contains(p.output(), "was abandoned") {
		p.t.Fatalf("a watch was called abandoned; /livez: %d %s", code, body)
	}
}

// diesAfter checks that /livez fails, and no sooner than the flag says.
func (p *process) diesAfter(since time.Time, resource string) {
	p.t.Helper()
	p.answers("/livez", http.StatusServiceUnavailable, "watch of "+resource)
	if took := time.Since(since); took < abandonAfter {
		p.t.Errorf("/livez failed after only %v", took)
	}
	p.answers("/readyz", http.StatusServiceUnavailable, resource)
	p.answers("/statusz", http.StatusOK, `"state": "abandoned"`)
	p.answers("/metrics", http.StatusOK, abandoned(resource, 1))
}

func watchOf(crd controlplane.CRD) string {
	return "/apis/" + crd.Group + "/v1/" + crd.Resource().Resource + "?watch=1"
}

func TestWatchDroppedAfterALateCRDFailsLivez(t *testing.T) {
	t.Parallel()
	crd := controlplane.NewCRD("Widget")
	p, c := expecting(t, crd.Name())
	p.await("expected resource is not found yet")
	cluster.InstallCRD(t, crd)
	began := time.Now()
	c.touch(watchOf(crd))
	p.diesAfter(began, crd.Name())

	defer c.open(watchOf(crd)).Close()
	p.answers("/livez", http.StatusOK, "ok")
}

func TestWatchNotReopenedAfterItsTimeoutFailsLivez(t *testing.T) {
	t.Parallel()
	p, c := expecting(t, "cm")
	p.staysAlive(abandonAfter * 3 / 2) // as a standby replica

	began := time.Now()
	watch := c.open(configMaps("default") + "?watch=1&timeoutSeconds=1")
	defer watch.Close()
	_, err := io.Copy(io.Discard, watch)
	must(t, err)
	p.diesAfter(began.Add(time.Second), "configmaps")
}

func TestUnexpectedWatchIsOnlyCounted(t *testing.T) {
	t.Parallel()
	p, c := expecting(t, "pods")
	c.touch(configMaps("default") + "?watch=1")
	p.answers("/metrics", http.StatusOK, abandoned("configmaps", 1))
	p.answers("/livez", http.StatusOK, "ok")
}

func TestClientThatBacksOffStaysAlive(t *testing.T) {
	t.Parallel()
	p, c := expecting(t, "cm")
	for range 8 {
		c.touch(configMaps("default") + "?watch=1")
		p.staysAlive(abandonAfter / 4)
	}
	p.answers("/metrics", http.StatusOK, abandoned("configmaps", 0))
}

func TestClientThatSitsOutAnOutageStaysAlive(t *testing.T) {
	t.Parallel()
	g := newGateway(t)
	p, c := expecting(t, "cm", g.flag)
	watch := c.open(configMaps("default") + "?watch=1")
	g.down.Store(true)
	must(t, watch.Close())
	p.staysAlive(2 * abandonAfter)

	g.down.Store(false)
	p.answers("/livez", http.StatusServiceUnavailable, "configmaps")
}

func TestClientWhoseCRDIsGoneStaysAlive(t *testing.T) {
	t.Parallel()
	crd := controlplane.NewCRD("Widget")
	cluster.InstallCRD(t, crd)
	p, c := expecting(t, crd.Name())
	watch := c.open(watchOf(crd))
	cluster.RemoveCRD(t, crd)
	must(t, watch.Close())
	p.staysAlive(2 * abandonAfter)

	began := time.Now()
	cluster.InstallCRD(t, crd)
	p.diesAfter(began, crd.Name())
}

func TestMaxMemoryBoundsWhatIsRemembered(t *testing.T) {
	t.Parallel()
	ns := cluster.Namespace(t)
	create(t, ns, "big", 100_000)
	for size, fits := range map[string]bool{"64Ki": false, "1Mi": true} {
		p, c := sidecar(t, "--max-memory", size)
		c.touch(configMaps(ns))
		if strings.Contains(p.output(), "no memory is left") == fits {
			t.Errorf("with %s, the list fits: got %v, want %v", size, !fits, fits)
		}
	}
}
