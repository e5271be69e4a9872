package cli

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
)

// timingFlags says how soon the engine finds a stream that has gone wrong.
type timingFlags struct {
	maxSilence     time.Duration // zero if it is not given
	auditEvery     time.Duration
	maxSilenceFlag *pflag.Flag
}

func (f *timingFlags) addFlags(flags *pflag.FlagSet) {
	flags.DurationVar(&f.maxSilence, "max-silence", 0, "Report a dead stream within this long (default: 30s, or 90s while more than ten streams are quiet)")
	f.maxSilenceFlag = flags.Lookup("max-silence")
	flags.DurationVar(&f.auditEvery, "audit-every", stream.DefaultAuditEvery, "Compare each stream with a list this often; 0 leaves only the audits that have a cause, such as an outage")
}

func (f *timingFlags) complete() error {
	switch {
	case f.maxSilenceFlag.Changed && f.maxSilence < stream.LeastMaxSilence:
		return usagef("--max-silence is %v, and must be at least %v", f.maxSilence, stream.LeastMaxSilence)
	case f.auditEvery < 0:
		return usagef("--audit-every is %v, and must not be negative", f.auditEvery)
	case f.auditEvery == 0:
		f.auditEvery = -1 // to the library, zero means the default
	}
	return nil
}
