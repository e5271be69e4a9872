package cli

import (
	"time"

	"github.com/spf13/pflag"
)

const leastMaxSilence = 2 * time.Second

// timingFlags says how soon the engine finds a stream that has gone wrong.
type timingFlags struct{ maxSilence, auditEvery time.Duration }

func (f *timingFlags) addFlags(flags *pflag.FlagSet) {
	flags.DurationVar(&f.maxSilence, "max-silence", 30*time.Second, "Report a dead stream within this long")
	flags.DurationVar(&f.auditEvery, "audit-every", time.Hour, "Compare each stream with a list this often; 0 leaves only the audits after an outage")
}

func (f *timingFlags) complete() error {
	switch {
	case f.maxSilence < leastMaxSilence:
		return usagef("--max-silence is %v, and must be at least %v", f.maxSilence, leastMaxSilence)
	case f.auditEvery < 0:
		return usagef("--audit-every is %v, and must not be negative", f.auditEvery)
	case f.auditEvery == 0:
		f.auditEvery = -1 // to the library, zero means the default
	}
	return nil
}
