package cli

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/leaderelection"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/rule/leader"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

// leaderFlags make follow one of several replicas, of which one works.
type leaderFlags struct {
	lease  string
	timing leader.Timing

	// Set by check. The namespace is empty if it is left to the connection.
	namespace, name string
}

func (l *leaderFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&l.lease, "leader-elect", "", "Work only while holding the Lease of this `[namespace/]name`, and stand by otherwise")
	flags.DurationVar(&l.timing.LeaseDuration, "leader-elect-lease-duration", 15*time.Second, "Take over from a leader that has been silent for this long")
	flags.DurationVar(&l.timing.RenewDeadline, "leader-elect-renew-deadline", 10*time.Second, "Stop leading this long after the last renewal")
	// With the usual 2s, a standby could take 4.4 s to see a release.
	flags.DurationVar(&l.timing.RetryPeriod, "leader-elect-retry-period", 750*time.Millisecond, "Renew the Lease, or try for it, this often")
}

func (l *leaderFlags) check(flags *pflag.FlagSet) error {
	err := cmp.Or(
		refuseEmpty(flags, "leader-elect"),
		refuseWithout(flags, "leader-elect", "leader-elect-lease-duration", "leader-elect-renew-deadline", "leader-elect-retry-period"),
	)
	if err != nil || l.lease == "" {
		return err
	}
	l.name = l.lease
	if namespace, name, ok := strings.Cut(l.lease, "/"); ok {
		if l.namespace, l.name = namespace, name; validation.IsDNS1123Label(namespace) != nil {
			return usagef("--leader-elect: %q is not the name of a namespace", namespace)
		}
	}
	switch t := l.timing; {
	case validation.IsDNS1123Subdomain(l.name) != nil:
		return usagef("--leader-elect: %q cannot name a Lease: use up to 253 lower-case letters, digits, - and .", l.name)
	case t.LeaseDuration < time.Second || t.LeaseDuration > 24*time.Hour || t.LeaseDuration%time.Second != 0:
		return usagef("--leader-elect-lease-duration is %v, and must be whole seconds, from 1s to 24h", t.LeaseDuration)
	case t.RetryPeriod <= 0:
		return usagef("--leader-elect-retry-period is %v, and must be positive", t.RetryPeriod)
	case t.RenewDeadline >= t.LeaseDuration:
		return usagef("--leader-elect-renew-deadline is %v, and must be less than --leader-elect-lease-duration, %v", t.RenewDeadline, t.LeaseDuration)
	case t.RenewDeadline.Seconds() <= leaderelection.JitterFactor*t.RetryPeriod.Seconds():
		return usagef("--leader-elect-renew-deadline is %v, and must be more than %v times --leader-elect-retry-period, %v", t.RenewDeadline, leaderelection.JitterFactor, t.RetryPeriod)
	case !flags.Changed("state"):
		return usagef("--leader-elect needs --state, or a new leader would miss the deletions made while nobody led: " +
			"share the state with --state nats://HOST/BUCKET or a directory that all replicas mount, or accept that loss with --state none")
	}
	return nil
}

// compete works for each term that this replica wins.
func (j *job[T]) compete(ctx context.Context) error {
	lease, err := leader.NewLease(j.config, j.election.namespace, j.election.name, j.election.timing.RenewDeadline)
	if err != nil {
		return err
	}
	defer lease.Close()
	checks, release, err := j.standbyChecks(ctx, lease)
	if err != nil {
		return err
	}
	defer release()
	r := &replica{standby: &standby{checks: checks, every: j.timing.maxSilence, log: j.log}}
	r.candidate = leader.New(leader.PreferOthers(lease, r.standby.failing), j.election.timing, j.log)
	r.standby.election = r.candidate.Status
	stop, err := j.listen.serve(ctx, j.log, "follow", withOutcomes{r, &j.end.outcomes}, j.end.cancel)
	if err != nil {
		return err
	}
	defer stop()

	r.standby.start(ctx)
	defer r.standby.stop()
	return r.candidate.Run(ctx, func(leading context.Context, term *leader.Term) error {
		r.standby.stop()
		defer r.standby.start(ctx)
		if j.term != nil { // What the last term left undone was its successor's to do.
			if err := j.prepare(); err != nil {
				return err
			}
			if burst, ok := j.printing.(*burstPrinting); ok {
				burst.out.Reset(j.console.Stdout)
			}
		}
		j.term = term
		// A sink that gathers events must not carry any into the next term.
		delivery := j.delivery
		if _, gathers := delivery.sink.(sink.Flusher); gathers {
			if err := delivery.complete(); err != nil {
				return err
			}
		}
		defer r.show(j.watcher.Load())()
		return j.fenced(func() error { return j.work(leading, delivery) })
	})
}

// fenced calls do unless the term is over. Then it ends the watcher's run, with
// nothing more acknowledged.
func (j *job[T]) fenced(do func() error) error {
	if j.term == nil {
		return do()
	}
	err := j.term.Check()
	if err == nil {
		if err = do(); err == nil {
			return nil
		}
	}
	if lost := j.term.Check(); lost != nil { // It also explains a call that was cut short.
		return steadywatch.Abort(lost)
	}
	return err
}

// atEnd calls release once: when the term ends, or else when now is called.
func (j *job[T]) atEnd(release func()) (now func()) {
	if j.term == nil {
		return release
	}
	release = sync.OnceFunc(release)
	j.term.AtEnd(release)
	return release
}

type fencedStore struct {
	steadywatch.Store
	fenced func(func() error) error
}

func (s fencedStore) Commit(ctx context.Context, puts map[string][]byte, deletes []string) error {
	return s.fenced(func() error { return s.Store.Commit(ctx, puts, deletes) })
}
