package cli

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/steadywatch/steadywatch/internal/cli/console"
)

func TestNoLogPassesControlCharactersOn(t *testing.T) {
	const text = "\x1b[2J \u009b2J \x9b2J \x7f \u202e"
	for _, format := range []string{"text", "json"} {
		var got strings.Builder
		a := &app{console: console.New(nil, &got), logging: logFlags{format: format}}
		if err := a.startLog(); err != nil {
			t.Fatal(err)
		}
		a.log.Warn(text, "name", text)
		if line := strings.TrimSuffix(got.String(), "\n"); strings.Count(line, `\u009b2J`) != 2 || strings.ContainsFunc(line, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Errorf("%s: %q", format, &got)
		}
	}
}

// failingLock ends the election at its first read.
type failingLock struct {
	resourcelock.Interface
	stop func()
}

func (failingLock) Identity() string { return "me" }
func (failingLock) Describe() string { return "shop/lease" }

func (l failingLock) Get(context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	l.stop()
	return nil, nil, errors.New("forbidden")
}

func TestEachTryOfAnElectionIsLoggedOnlyOnRequest(t *testing.T) {
	for verbosity := range 2 {
		var got strings.Builder
		a := &app{console: console.New(nil, &got), logging: logFlags{format: "text", verbosity: verbosity}}
		if err := a.startLog(); err != nil {
			t.Fatal(err)
		}
		ctx, stop := context.WithCancel(t.Context())
		leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
			Lock: failingLock{stop: stop}, LeaseDuration: time.Minute, RenewDeadline: time.Second, RetryPeriod: time.Millisecond,
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {}},
		})
		if logged := strings.Contains(got.String(), "forbidden"); logged != (verbosity > 0) {
			t.Errorf("at verbosity %d, the log is %q", verbosity, &got)
		}
	}
}
