package clients

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A play starts the client, writes during the fault, and returns when the fault
// is over. Those of [rig.Faults] will not do: they ask the client about its
// health, and fail the test if it ends.
type play func(*scene)

const (
	repeats = 3
	outage  = 3 * time.Second
)

// plays has the rows of [rig.Faults], by name.
var plays = map[string]play{
	"refused at the start":     atStart(faults.Refuse()),
	"reset at the start":       atStart(faults.Reset()),
	"500 at the start":         atStart(faults.Status(http.StatusInternalServerError)),
	"503 on the first watches": atStart(faults.Status(http.StatusServiceUnavailable), faults.Watches()),
	// Python's first list is a watch that names no version.
	"cut in the first list": atStart(faults.Cut(300), faults.Lists(), faults.Watches()),

	"refused":    lasting(outage, faults.Refuse()),
	"500":        lasting(outage, faults.Status(http.StatusInternalServerError), faults.Interrupt()),
	"503":        lasting(outage, faults.Status(http.StatusServiceUnavailable), faults.Interrupt()),
	"429":        lasting(outage, faults.Throttle(2*time.Second), faults.Interrupt()),
	"empty body": lasting(maxSilence+time.Second, faults.EmptyBody(), faults.Interrupt()),

	"500 in the stream":     repeated(faults.ErrorEvent(http.StatusInternalServerError)),
	"reset":                 repeated(faults.Reset()),
	"reset on HTTP1":        repeated(faults.Reset()),
	"reset stream":          repeated(faults.ResetStream()),
	"clean close":           repeated(faults.CleanClose()),
	"cut in an event":       repeated(faults.Cut(300)),
	"clean end in an event": repeated(faults.Truncate(300)),
	"garbage":               repeated(faults.Garbage()),

	"passing 403":                      passing403,
	"401 after the token file changed": tokenChanges,

	"dead connection":          silent(faults.DeadConnection()),
	"dead connection on HTTP1": silent(faults.DeadConnection()),
	"frozen backend":           silent(faults.FrozenBackend()),
	"stall":                    silent(faults.Stall(), faults.Watches()),
	"stall in an event":        silent(faults.StallAfter(10), faults.Watches()),
	"no headers":               silent(faults.NoHeaders(), faults.Watches(), faults.Interrupt()),

	"410 as the status":       expires(faults.ExpiredStatus()),
	"410 in the stream":       expires(faults.ExpiredEvent()),
	"410 on a continue token": continueTokenExpires,
}

// restartRow hits every client at once, so it is no play.
const restartRow = "apiserver restart"

// leftOut are the rows in which nothing goes wrong on the path.
var leftOut = []string{"slow handler", "nothing for a minute", "nothing for 15 timeouts"}

func atStart(fault faults.Fault, rules ...faults.Rule) play {
	return func(s *scene) {
		in := s.proxy.Inject(fault, append([]faults.Rule{faults.Times(repeats)}, rules...)...)
		s.launch()
		s.meet(fired(in, 1))
		s.round()
	}
}

func lasting(d time.Duration, fault faults.Fault, rules ...faults.Rule) play {
	return func(s *scene) {
		s.start()
		in := s.proxy.Inject(fault, rules...)
		defer in.Lift()
		s.meet(fired(in, 1))
		s.round()
		rig.Must(s.t, rig.Sleep(s.t.Context(), d))
	}
}

// repeated has the fault hit an open watch, and those that replace it.
func repeated(fault faults.Fault) play {
	return func(s *scene) {
		s.start()
		in := s.proxy.Inject(fault, faults.Watches(), faults.Times(repeats))
		defer in.Lift()
		stop := s.writer.Churn(s.t.Context(), time.Second)
		defer func() { rig.Must(s.t, stop()) }()
		if s.healed {
			s.meet(fired(in, repeats))
			return
		}
		s.meet(fired(in, 1))
		ctx, cancel := context.WithTimeout(s.t.Context(), 15*time.Second)
		defer cancel()
		_ = s.await(ctx, fired(in, repeats)) // It may never open another watch.
	}
}

// silent is for a fault that gives the client no sign.
func silent(fault faults.Fault, rules ...faults.Rule) play {
	return func(s *scene) {
		s.start()
		in := s.proxy.Inject(fault, append([]faults.Rule{faults.Once()}, rules...)...)
		s.round()
		s.meet(fired(in, 1))
	}
}

// missRound writes a round that the open watch never tells of. Keeping the client
// away with errors would end some before they had met the fault that follows.
func (s *scene) missRound() {
	mute := s.proxy.Inject(faults.Mute(), faults.Watches())
	defer mute.Lift()
	s.round()
	s.meet(fired(mute, 1))
}

func expires(expiry faults.Fault) play {
	return func(s *scene) {
		s.start()
		s.missRound()
		s.proxy.Inject(expiry)
		s.meet(s.saw(rig.IsExpired))
	}
}

// continueTokenExpires breaks the list that was to heal a gap.
func continueTokenExpires(s *scene) {
	s.proxy.Inject(faults.NoStreamingLists())
	s.start()
	s.missRound()
	in := s.proxy.Inject(faults.ExpiredContinue(), faults.Once())
	s.proxy.Inject(faults.ExpiredEvent())
	s.meet(fired(in, 1))
}

// passing403 takes the client's role away for a while.
func passing403(s *scene) {
	user := plane.User(s.t)
	revoke := s.allow(user)
	s.config.BearerToken = user.Token(s.t)
	s.start()

	revoke()
	s.askAgain(http.StatusForbidden)
	rig.Must(s.t, rig.Sleep(s.t.Context(), outage))
	s.allow(user)
}

// tokenChanges makes the token invalid, and then replaces it in its file. The
// kubeconfig has the first one inline too, for clients that read no such file.
func tokenChanges(s *scene) {
	first, second := plane.User(s.t), plane.User(s.t)
	s.allow(first)
	s.allow(second)
	old := first.Config(s.t)
	s.config.BearerToken, s.config.BearerTokenFile = old.BearerToken, filepath.Join(s.t.TempDir(), "token")
	rig.Must(s.t, os.WriteFile(s.config.BearerTokenFile, []byte(old.BearerToken), 0o600))
	s.start()

	first.Delete(s.t)
	probe := discovery.NewDiscoveryClientForConfigOrDie(old)
	rig.Must(s.t, s.await(s.t.Context(), func() bool {
		_, err := probe.ServerVersion()
		return apierrors.IsUnauthorized(err)
	}))
	s.askAgain(http.StatusUnauthorized)
	rig.Must(s.t, os.WriteFile(s.config.BearerTokenFile, []byte(second.Token(s.t)), 0o600))
}

func (s *scene) allow(user *controlplane.User) (revoke func()) {
	return user.Grant(s.t, s.namespace, rig.ConfigMaps.Resource.GroupResource(), "list", "watch")
}

// askAgain ends the open watch, which would outlive its credentials, and writes
// once the server has refused the next.
func (s *scene) askAgain(refusal int) {
	s.proxy.Inject(faults.CleanClose(), faults.Once())
	s.meet(s.saw(func(r faults.Request) bool { return r.Status == refusal }))
	s.round()
}
