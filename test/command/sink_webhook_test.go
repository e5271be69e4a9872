package command_test

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	cloudevents "github.com/cloudevents/sdk-go/v2"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

func receiver(t *testing.T, handler http.HandlerFunc) string {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func nameIn(r *http.Request) string {
	_, name, _ := strings.Cut(r.Header.Get("Ce-Subject"), "/")
	return name
}

func TestTheStandardLibrariesAcceptTheWebhook(t *testing.T) {
	t.Parallel()
	j := newSinkJob(t, cluster, "a")
	secrets := []string{"whsec_" + strings.Repeat("b2xk", 8), "whsec_" + strings.Repeat("bmV3", 10) + "IQ=="}
	verifies := func(secret string, body []byte, h http.Header) bool {
		verifier, err := standardwebhooks.NewWebhook(secret)
		return err == nil && verifier.Verify(body, h) == nil
	}
	server := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		e, err := cloudevents.NewEventFromHTTPRequest(r)
		var line struct{ Type string }
		if err == nil {
			err = errors.Join(e.Validate(), e.DataAs(&line))
		}
		if err != nil {
			t.Error(err)
			return
		}
		testkit.Equal(t, r.Header.Get("Webhook-Id"), e.ID())
		testkit.Equal(t, verifies(secrets[0], e.Data(), r.Header) && verifies(secrets[1], e.Data(), r.Header), true)
		testkit.Equal(t, verifies(strings.Repeat("b3Ro", 8), e.Data(), r.Header), false)
		j.write("got", fmt.Sprintln(e.SpecVersion(), e.Type(), e.Source(), e.Subject(), line.Type, r.Header.Get("Authorization"), r.Header.Get("X-Team")))
	}))
	t.Cleanup(server.Close)
	j.write("ca", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	j.write("secret", strings.Join(secrets, "\n"))
	j.write("headers", "Authorization: Bearer token\n")

	j.follow("--exit-after 1 --webhook-ca-file ca --webhook-secret-file secret --webhook-header-file headers --webhook-header X-Team:a,b --webhook", server.URL)
	testkit.Equal(t, j.succeeds(), "")
	testkit.Equal(t, j.read("got"), "1.0 steadywatch.added /steadywatch/configmaps "+j.ns+"/a ADDED Bearer token a,b\n")
}

func TestTwo503sKeepTheOrderAndRetryAfterIsObeyed(t *testing.T) {
	t.Parallel()
	j := newSinkJob(t, cluster, "a", "b", "c")
	var mu sync.Mutex
	var names []string
	var notBefore time.Time
	j.follow("--exit-after 3 --webhook", receiver(t, func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		testkit.Equal(t, time.Now().Before(notBefore), false)
		if names = append(names, nameIn(r)); len(names) == 2 || len(names) == 3 {
			notBefore = time.Now().Add(time.Second)
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})).succeeds()
	mu.Lock()
	defer mu.Unlock()
	testkit.Equal(t, strings.Join(names, " "), "a b b b c")
}

func TestAFailingSinkShowsEverywhereAndItsURLNowhere(t *testing.T) {
	t.Parallel()
	j := newSinkJob(t, cluster, "a")
	var fixed atomic.Bool
	url := receiver(t, func(w http.ResponseWriter, r *http.Request) {
		if !fixed.Load() {
			http.Error(w, r.RequestURI, http.StatusBadGateway)
		}
	})
	j.follow("-v --max-silence 2s --webhook", strings.Replace(url, "//", "//me:hunter2@", 1)+"/hunter2?key=hunter2")
	j.Await(j.Stderr, `warning: .*delivery failed.*502 Bad Gateway`)
	j.await(j.get, "/readyz", `(?s)^503 .*502 Bad Gateway`)
	j.await(j.get, "/metrics", `steadywatch_handler_retries_total\{.*\} [1-9]`)
	testkit.Equal(t, j.metric(`steadywatch_streams\{live="false".*\}`), 1)
	testkit.Equal(t, j.get("/livez")[:3], "200")
	testkit.Equal(t, strings.Contains(j.Stderr.String()+j.get("/readyz")+j.get("/statusz")+j.get("/metrics"), "hunter2"), false)

	fixed.Store(true)
	j.Await(j.Stderr, "delivery works again")
	j.await(j.get, "/readyz", "^200 ")
}

func TestASinkThatIsDownLongerThanTheHistoryGetsTheNetDifference(t *testing.T) {
	t.Parallel()
	// Without their cache, a compaction takes the history of ConfigMaps at once.
	own := controlplane.New(t, controlplane.Options{Flags: []string{"--watch-cache-sizes=configmaps#0"}})
	j := newSinkJob(t, own, "busy", "gone", "still")
	var down atomic.Bool
	got := j.open("got")
	j.follow("--max-silence 2s --show-synced --skip-existing --webhook", receiver(t, func(w http.ResponseWriter, r *http.Request) {
		var e struct {
			Type     string
			Inferred bool
			Object   struct {
				Metadata struct{ Labels map[string]string }
			}
		}
		if err := json.NewDecoder(r.Body).Decode(&e); err != nil || down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(got, e.Type, nameIn(r), e.Inferred, e.Object.Metadata.Labels["phase"])
	}))
	j.await(j.read, "got", "SYNCED")
	down.Store(true)
	j.update("busy", "first", nil)
	j.Await(j.Stderr, "delivery failed")

	const writes, size, readAhead = 160, 512 << 10, 64 << 20
	const heap = "go_memstats_heap_inuse_bytes"
	before := j.metric(heap)
	for i := range writes {
		j.update("busy", fmt.Sprint(i), make([]byte, size))
	}
	grown := j.metric(heap) - before
	if t.Logf("the heap grew by %.1f MiB while %d MiB were written", grown/(1<<20), writes*size>>20); grown > readAhead {
		t.Error("the whole backlog is in memory")
	}
	j.create("brief", "new")
	for _, name := range []string{"brief", "gone"} {
		j.remove(name)
	}
	j.update("busy", "last", nil)
	rig.Must(t, own.Compact(t.Context()))
	rig.Must(t, own.RestartAPIServer(t.Context())) // An open watch would still bring everything.
	down.Store(false)

	// What was already on its way comes first, as watched changes.
	net := j.await(j.read, "got", `\ASYNCED.*\nMODIFIED busy false first\n(?:MODIFIED busy false \d+\n)*((?s).*)SYNCED`)[1]
	testkit.Equal(t, net, "MODIFIED busy true last\nADDED new true \nDELETED gone true \n")
}

func TestDeadLetterLetsTheRestThrough(t *testing.T) {
	t.Parallel()
	j := newSinkJob(t, cluster, "a", "bad", "c")
	got := j.open("got")
	j.follow("--state state --exit-on-sync --max-attempts 3 --dead-letter dead --webhook", receiver(t, func(w http.ResponseWriter, r *http.Request) {
		if fmt.Fprint(got, nameIn(r), " "); nameIn(r) == "bad" {
			w.WriteHeader(http.StatusUnprocessableEntity)
		}
	})).succeeds()
	testkit.Equal(t, j.read("got"), "a bad bad bad c ")
	j.await(j.read, "dead", `\A\{"type":"ADDED".*"name":"bad".*"deadLetter":.*422.*\}\n\z`)
	testkit.Equal(t, j.follow("--state state --exit-on-sync -o name").succeeds(), "")
}
