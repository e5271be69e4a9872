package command_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

const abandonAfter = 4 * time.Second

func expecting(t *testing.T, resource string, flags ...string) (*rig.Process, *client) {
	t.Helper()
	return sidecar(t, append(flags, "--expect", resource, "--abandon-after", abandonAfter.String(), "--listen=127.0.0.1:0")...)
}

func abandoned(resource string, n int) string {
	return fmt.Sprintf("steadywatch_abandoned_watches_total{resource=%q,watcher=\"proxy\"} %d\n", resource, n)
}

// staysAlive lets time pass. The log would show a failure that has since ended.
func staysAlive(t *testing.T, p *rig.Process, d time.Duration) {
	t.Helper()
	time.Sleep(d)
	if code, body := p.Get("/livez"); code != http.StatusOK || strings.Contains(p.Stderr.String(), "was abandoned") || strings.Contains(p.Stderr.String(), "not watched") {
		t.Fatalf("a watch was called abandoned; /livez: %d %s", code, body)
	}
}

// diesAfter checks that /livez fails, and no sooner than the flag says.
func diesAfter(t *testing.T, p *rig.Process, since time.Time, resource string) {
	t.Helper()
	p.Answers("/livez", http.StatusServiceUnavailable, "watch of "+resource)
	if took := time.Since(since); took < abandonAfter {
		t.Errorf("/livez failed after only %v", took)
	}
	p.Answers("/readyz", http.StatusServiceUnavailable, resource)
	p.Answers("/statusz", http.StatusOK, `"state": "abandoned"`)
	p.Answers("/metrics", http.StatusOK, abandoned(resource, 1))
}

func watchOf(crd controlplane.CRD) string {
	return "/apis/" + crd.Group + "/v1/" + crd.Resource().Resource + "?watch=1"
}

func TestWatchDroppedAfterALateCRDFailsLivez(t *testing.T) {
	t.Parallel()
	crd := controlplane.NewCRD("Widget")
	p, c := expecting(t, crd.Name())
	says(p, "expected resource is not found yet")
	cluster.InstallCRD(t, crd)
	began := time.Now()
	c.touch(watchOf(crd))
	diesAfter(t, p, began, crd.Name())

	defer c.open(watchOf(crd)).Close()
	p.Answers("/livez", http.StatusOK, "ok")
}

func TestWatchNotReopenedAfterItsTimeoutFailsLivez(t *testing.T) {
	t.Parallel()
	p, c := expecting(t, "cm")
	began := time.Now()
	watch := c.open(configMaps("default") + "?watch=1&timeoutSeconds=1")
	defer watch.Close()
	_, err := io.Copy(io.Discard, watch)
	rig.Must(t, err)
	diesAfter(t, p, began.Add(time.Second), "configmaps")
}

func TestUnexpectedWatchIsOnlyCounted(t *testing.T) {
	t.Parallel()
	p, c := expecting(t, "pods")
	defer c.open("/api/v1/pods?watch=1").Close()
	c.touch(configMaps("default") + "?watch=1")
	p.Answers("/metrics", http.StatusOK, abandoned("configmaps", 1))
	p.Answers("/livez", http.StatusOK, "ok")
}

func TestClientThatBacksOffStaysAlive(t *testing.T) {
	t.Parallel()
	p, c := expecting(t, "cm")
	for range 8 {
		c.touch(configMaps("default") + "?watch=1")
		staysAlive(t, p, abandonAfter/4)
	}
	p.Answers("/metrics", http.StatusOK, abandoned("configmaps", 0))
}

func TestClientThatSitsOutAnOutageStaysAlive(t *testing.T) {
	t.Parallel()
	g := newGateway(t)
	p, c := expecting(t, "cm", g.flag)
	watch := c.open(configMaps("default") + "?watch=1")
	g.down.Store(true)
	rig.Must(t, watch.Close())
	staysAlive(t, p, 2*abandonAfter)

	g.down.Store(false)
	p.Answers("/livez", http.StatusServiceUnavailable, "configmaps")
}

func TestClientWhoseCRDIsGoneStaysAlive(t *testing.T) {
	t.Parallel()
	crd := controlplane.NewCRD("Widget")
	cluster.InstallCRD(t, crd)
	p, c := expecting(t, crd.Name())
	watch := c.open(watchOf(crd))
	cluster.RemoveCRD(t, crd)
	rig.Must(t, watch.Close())
	staysAlive(t, p, 2*abandonAfter)

	began := time.Now()
	cluster.InstallCRD(t, crd)
	diesAfter(t, p, began, crd.Name())
}

func TestMaxMemoryBoundsWhatIsRemembered(t *testing.T) {
	t.Parallel()
	ns := cluster.Namespace(t)
	create(t, ns, "big", strings.Repeat("x", 100_000))
	for size, fits := range map[string]bool{"64Ki": false, "1Mi": true} {
		p, c := sidecar(t, "--max-memory", size)
		c.touch(configMaps(ns))
		p.Signal(syscall.SIGTERM).Exits(0)
		if strings.Contains(p.Stderr.String(), "no memory is left") == fits {
			t.Errorf("with %s, the list fits: got %v, want %v", size, !fits, fits)
		}
	}
}
