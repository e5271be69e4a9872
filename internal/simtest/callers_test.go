package simtest_test

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/proxy"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// A sidecar is a proxy that passes on tokens. Those that begin with "pod" are the Pod's.
type sidecar struct {
	*cluster
	healer *steadywatch.Healer
	log    testkit.Log
}

// The server accepts a token that ends in s3cret, until the test says otherwise.
const sidecarsToken = "pod-of-the-sidecar-s3cret"

func startSidecar(c *cluster, opts steadywatch.HealOptions) *sidecar {
	s := &sidecar{cluster: c}
	s.expire("")
	config := rest.CopyConfig(c.config)
	config.BearerToken = sidecarsToken
	opts.MaxMemory = largeMemory
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.NewTextHandler(&s.log, &slog.HandlerOptions{Level: slog.LevelDebug})))
	s.healer = testkit.Value(steadywatch.NewHealer(config, opts))
	core := (*proxy.Healer)(s.healer)
	core.PassOnTokens(func(token string) bool { return strings.HasPrefix(token, "pod") })
	c.t.Cleanup(func() {
		core.Close()
		if strings.Contains(s.log.String(), "s3cret") {
			c.t.Errorf("a token is in the log:\n%s", &s.log)
		}
	})
	return s
}

func (s *sidecar) expire(token string) {
	s.Set(func(b *simapi.Behavior) {
		b.Refuse = func(r simapi.Request) error {
			switch {
			case r.Token == "":
				return r.Forbidden()
			case r.Token == token || !strings.HasSuffix(r.Token, "s3cret"):
				return apierrors.NewUnauthorized("Unauthorized")
			}
			return nil
		}
	})
}

// caller writes "bearer" in lower case, as Python's client does.
func (s *sidecar) caller(token string) *healed {
	transport := simapi.Transport{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if token != "" {
			r.Header.Set("Authorization", "bearer "+token)
		}
		(*proxy.Healer)(s.healer).ServeHTTP(w, r)
	})}
	pods := dynamic.NewForConfigOrDie(&rest.Config{Host: "http://sidecar", Transport: transport}).Resource(simapi.Pods.GVR())
	return &healed{
		t: s.t, healer: s.healer,
		list: func(o metav1.ListOptions) (runtime.Object, error) { return pods.List(context.Background(), o) },
		open: func(o metav1.ListOptions) (watch.Interface, error) { return pods.Watch(context.Background(), o) },
	}
}

// gap deletes shop/a and adds shop/b, and leaves no history of that.
func (s *sidecar) gap() {
	s.Delete(simapi.Pods, "shop/a")
	s.put("shop/b")
	s.Compact()
}

func TestEachRequestForACallerHasItsToken(t *testing.T) {
	eachWayToList(t, func(t tb, c *cluster) {
		c.put("shop/a")
		s := startSidecar(c, steadywatch.HealOptions{AuditEvery: time.Minute})
		h := s.caller("other-s3cret")
		defer h.watch(metav1.ListOptions{ResourceVersion: h.listed()}).Stop()
		c.Set(func(b *simapi.Behavior) { b.LoseChanges = true })
		s.gap()
		h.expect(3*time.Minute, "DELETED a", "ADDED b")
		if !slices.ContainsFunc(c.Requests(), simapi.Request.IsVersionRead) {
			t.Errorf("there was no version read")
		}
		for _, r := range c.Requests() {
			testkit.Equal(t, r.Token, "other-s3cret", r.Path)
		}
	})
}

func TestACallerWithoutRightsIsRefusedAtOnce(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a")
		s, began := startSidecar(c, steadywatch.HealOptions{}), time.Now()
		version := s.caller("pod-s3cret").listed()
		s.gap()
		for token, refused := range map[string]func(error) bool{"": apierrors.IsForbidden, "wrong": apierrors.IsUnauthorized, "pod-expired": apierrors.IsUnauthorized} {
			h := s.caller(token)
			_, listErr := h.list(metav1.ListOptions{})
			_, watchErr := h.open(metav1.ListOptions{})
			_, resumeErr := h.open(metav1.ListOptions{ResourceVersion: version})
			if !refused(listErr) || !refused(watchErr) || !refused(resumeErr) {
				t.Errorf("%q got %v, %v and %v", token, listErr, watchErr, resumeErr)
			}
		}
		if took := time.Since(began); took > time.Second {
			t.Errorf("that took %v", took)
		}
		h := s.caller("pod-s3cret") // The refused watches have left its snapshot alone.
		defer h.watch(metav1.ListOptions{ResourceVersion: version}).Stop()
		h.expect(5*time.Second, "DELETED a", "ADDED b")
	})
}

func TestASnapshotServesThePodsNextTokenAndNoOther(t *testing.T) {
	eachWayToList(t, func(_ tb, c *cluster) {
		c.put("shop/a")
		s := startSidecar(c, steadywatch.HealOptions{})
		version := s.caller("pod-1-s3cret").listed()
		testkit.Equal(c.t, s.caller("first-s3cret").listed(), version)
		s.gap()
		for _, try := range []struct {
			token string
			want  []string
		}{
			{"second-s3cret", []string{"ERROR 410", "END"}},
			{"pod-2-s3cret", []string{"DELETED a", "ADDED b"}},
			{"first-s3cret", []string{"DELETED a", "ADDED b"}},
		} {
			h := s.caller(try.token)
			w := h.watch(metav1.ListOptions{ResourceVersion: version})
			h.expect(5*time.Second, try.want...)
			w.Stop()
		}
	})
}

func TestAWatchEndsWithItsTokenAndLosesNothing(t *testing.T) {
	eachWayToList(t, func(_ tb, c *cluster) {
		c.put("shop/a")
		s := startSidecar(c, steadywatch.HealOptions{})
		old := s.caller("pod-1-s3cret")
		version := old.listed()
		old.watch(metav1.ListOptions{ResourceVersion: version})
		old.expect(time.Minute)
		s.expire("pod-1-s3cret")
		old.expect(time.Minute, "END")

		s.gap()
		renewed := s.caller("pod-2-s3cret")
		defer renewed.watch(metav1.ListOptions{ResourceVersion: version}).Stop()
		renewed.expect(5*time.Second, "DELETED a", "ADDED b")
	})
}

// The server lets a watch outlive its token, but it refuses the checks that go with the watch.
func TestABusyWatchEndsWithItsToken(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a")
		s := startSidecar(c, steadywatch.HealOptions{})
		old, other := s.caller("pod-1-s3cret"), s.caller("other-s3cret")
		for _, h := range []*healed{old, other} {
			defer h.watch(metav1.ListOptions{ResourceVersion: h.listed()}).Stop()
		}
		keepBusy := func() {
			for range 30 {
				c.put("shop/a")
				pass(2 * time.Second)
			}
		}
		keepBusy()
		s.expire("pod-1-s3cret")
		keepBusy()
		testkit.Equal(t, slices.Contains(old.seen.All(), "END"), true, "the watch with the old token has ended")
		testkit.Equal(t, slices.Contains(other.seen.All(), "END"), false, "the other has ended")
	})
}

// A program cannot get a better token than the Pod's present one, so it is treated as the proxy's own.
func TestThePresentTokenIsRetried(t *testing.T) {
	simulateAs(t, "the refusal is brief", func(_ tb, c *cluster) {
		c.put("shop/a")
		h := startSidecar(c, steadywatch.HealOptions{}).caller(sidecarsToken)
		refuse := func() { c.inject(faults.Status(http.StatusUnauthorized), faults.For(8*time.Second)) }
		refuse()
		version := h.listed()
		refuse()
		defer h.watch(metav1.ListOptions{ResourceVersion: version}).Stop()
		for range 2 {
			h.expect(time.Minute)
			refuse()
			c.inject(faults.CleanClose(), faults.Watches(), faults.Once())
			h.expect(time.Minute)
			c.put("shop/a")
			h.expect(time.Second, "MODIFIED a")
		}
	})
	simulateAs(t, "it lasts", func(t tb, c *cluster) {
		s := startSidecar(c, steadywatch.HealOptions{})
		h := s.caller(sidecarsToken)
		h.watch(metav1.ListOptions{})
		s.expire(sidecarsToken)
		h.expect(2*time.Minute, "END")
		_, listErr := h.list(metav1.ListOptions{})
		_, watchErr := h.open(metav1.ListOptions{})
		if !apierrors.IsUnauthorized(listErr) || !apierrors.IsUnauthorized(watchErr) {
			t.Errorf("got %v and %v", listErr, watchErr)
		}
	})
}

// A program that gives up at a 401 is one that a restart mends.
func TestAWatchIsAbandonedThoughItsTokenHasExpired(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		s := startSidecar(c, steadywatch.HealOptions{Expect: []string{"pods"}})
		h := s.caller("pod-1-s3cret")
		h.watch(metav1.ListOptions{})
		s.expire("pod-1-s3cret")
		h.expect(4*time.Minute, "END")
		if h.livez() == http.StatusOK {
			t.Errorf("/livez passes")
		}
	})
}
