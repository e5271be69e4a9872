package expr

import (
	"cmp"
	"log/slog"
	"path"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// causes translates cel-go's errors by how they begin. Their own text may quote
// a value from the object, which may be a Secret, so it is never logged.
var causes = []struct{ prefix, cause string }{
	{"no such overload", "an operator or function got a value of the wrong type"},
	{errCostLimit.Message, errCostLimit.Message},
	{errQuantityAsText.Error(), errQuantityAsText.Error()},
	{"quantities must match", "a value is not a quantity"},
	{"unable to parse quantity", "a value is not a quantity"},
	{"URL parse error", "a value is not a URL"},
	{"IP Address", "a value is not an IP address"},
	{"network address", "a value is not a CIDR"},
	{"division by zero", "division by zero"},
	{"modulus by zero", "division by zero"},
	{"integer overflow", "integer overflow"},
	{"unsigned integer overflow", "integer overflow"},
	{"type conversion error from 'string' to 'google.protobuf.Timestamp'", "a value is not a timestamp"}, // in older versions
	{"type conversion error", "a value does not convert to that type"},
	{"invalid RFC 3339 timestamp", "a value is not a timestamp"},
	{"error parsing regexp", "a value is not a regular expression"},
	{"illegal base64", "a value is not base64"},
	{"unsupported index", "a list is indexed by something other than a whole number"},
	{"index out of range", "a position is outside the string"},
	{"invalid UTF-8", "bytes are not UTF-8"},
	{errNoJSON.Error(), errNoJSON.Error()},
	{errSameKey.Error(), errSameKey.Error()},
}

func causeOf(err error) string {
	for _, c := range causes {
		if strings.HasPrefix(err.Error(), c.prefix) {
			return c.cause
		}
	}
	return "an operator or function cannot take the value that it got"
}

// A mistake in an expression often fails on every object. So the log takes a
// burst of failures, and then one in each interval, with a count of the rest.
const (
	failureBurst    = 10
	failureInterval = 10 * time.Second
)

// Options says where failed evaluations are reported.
type Options struct {
	Log    *slog.Logger
	Failed func() // if set, is called for each, logged or not
}

type failureLog struct {
	Options
	role role

	mu       sync.Mutex
	limiter  *rate.Limiter
	unlogged int
}

func newFailureLog(opts Options, r role) *failureLog {
	return &failureLog{Options: opts, role: r, limiter: rate.NewLimiter(rate.Every(failureInterval), failureBurst)}
}

func (f *failureLog) report(in *input, cause string) {
	if f.Failed != nil {
		f.Failed()
	}
	unlogged, ok := f.admit()
	if !ok {
		return
	}
	object := wire.Shorten(path.Join(in.metadata("namespace"), in.metadata("name")))
	log := cmp.Or(f.Log, slog.Default()).With("flag", f.role.flag, "object", object, "error", cause, "outcome", f.role.onFailure)
	if unlogged > 0 {
		log = log.With("unlogged", unlogged)
	}
	log.Warn("expression failed")
}

// admit reports whether a failure may be logged, and how many since the last such were not.
func (f *failureLog) admit() (unlogged int, ok bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.limiter.Allow() {
		f.unlogged++
		return 0, false
	}
	unlogged, f.unlogged = f.unlogged, 0
	return unlogged, true
}
