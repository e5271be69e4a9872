package cli

import (
	"cmp"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/steadywatch/steadywatch/internal/rule"
	"github.com/steadywatch/steadywatch/internal/rule/leader"
)

// electionFlags make follow one of several replicas, of which one works.
type electionFlags struct {
	lease         string
	rule.Election // its Namespace is empty if the connection must give it
}

func (e *electionFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&e.lease, "leader-elect", "", "Work only while holding the Lease of this `[namespace/]name`, and stand by otherwise")
	flags.DurationVar(&e.LeaseDuration, "leader-elect-lease-duration", 15*time.Second, "Take over from a leader that has been silent for this long")
	flags.DurationVar(&e.RenewDeadline, "leader-elect-renew-deadline", 10*time.Second, "Stop leading this long after the last renewal")
	// With the usual 2s, a standby could take 4.4 s to see a release.
	flags.DurationVar(&e.RetryPeriod, "leader-elect-retry-period", 750*time.Millisecond, "Renew the Lease, or try for it, this often")
}

func (e *electionFlags) check(flags *pflag.FlagSet) error {
	err := cmp.Or(
		refuseEmpty(flags, "leader-elect"),
		refuseWithout(flags, "leader-elect", "leader-elect-lease-duration", "leader-elect-renew-deadline", "leader-elect-retry-period"),
	)
	if err != nil || e.lease == "" {
		return err
	}
	e.Name = e.lease
	if namespace, name, ok := strings.Cut(e.lease, "/"); ok {
		if e.Namespace, e.Name = namespace, name; validation.IsDNS1123Label(namespace) != nil {
			return usagef("--leader-elect: %q is not the name of a namespace", namespace)
		}
	}
	switch t := e.Timing; {
	case validation.IsDNS1123Subdomain(e.Name) != nil:
		return usagef("--leader-elect: %q cannot name a Lease: use up to 253 lower-case letters, digits, - and .", e.Name)
	case t.LeaseDuration < time.Second || t.LeaseDuration > 24*time.Hour || t.LeaseDuration%time.Second != 0:
		return usagef("--leader-elect-lease-duration is %v, and must be whole seconds, from 1s to 24h", t.LeaseDuration)
	case t.RetryPeriod <= 0:
		return usagef("--leader-elect-retry-period is %v, and must be positive", t.RetryPeriod)
	case t.RenewDeadline >= t.LeaseDuration:
		return usagef("--leader-elect-renew-deadline is %v, and must be less than --leader-elect-lease-duration, %v", t.RenewDeadline, t.LeaseDuration)
	case t.RenewDeadline.Seconds() <= leader.JitterFactor*t.RetryPeriod.Seconds():
		return usagef("--leader-elect-renew-deadline is %v, and must be more than %v times --leader-elect-retry-period, %v", t.RenewDeadline, leader.JitterFactor, t.RetryPeriod)
	case !flags.Changed("state"):
		return usagef("--leader-elect needs --state, or a new leader would miss the deletions made while nobody led: " +
			"share the state with --state nats://HOST/BUCKET or a directory that all replicas mount, or accept that loss with --state none")
	}
	return nil
}
