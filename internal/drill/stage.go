package drill

import (
	"context"
	"log/slog"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// glance is the time between two looks at the traffic. Verdicts rest on the
// times in the records, not on those of the looks.
const glance = 50 * time.Millisecond

// A stage is one proxy and one run of the client.
type stage struct {
	Options
	name       string
	proxy      *faults.Proxy
	traffic    *traffic
	client     Client
	injections []*faults.Injection
}

// A view is what is known at one moment.
type view struct {
	now      time.Time
	requests []request
	exited   bool
	status   int
}

func newStage(o Options, d Drill) (*stage, error) {
	s := &stage{Options: o, name: d.Name, traffic: newTraffic()}
	// The proxy tells of each beginning and end, so it need keep only what is open.
	o.Proxy.HTTP1, o.Proxy.Observe, o.Proxy.History = d.http1, s.traffic.note, 1
	var err error
	s.proxy, err = faults.Start(o.Upstream, o.Proxy)
	return s, err
}

func (s *stage) launch() error {
	client, err := s.Start(s.name, s.proxy)
	if err == nil {
		s.client = client
	}
	return err
}

func (s *stage) inject(f faults.Fault, rules ...faults.Rule) *faults.Injection {
	in := s.proxy.Inject(f, rules...)
	s.injections = append(s.injections, in)
	return in
}

// close mends the path first, so that the client can give up a lease as it goes.
func (s *stage) close(ctx context.Context) {
	s.logTraffic(ctx)
	for _, in := range s.injections {
		in.Lift()
	}
	if s.client != nil {
		s.client.Stop()
	}
	s.proxy.Close()
}

func (s *stage) look() (v view) {
	// This comes first, so that the view has all that an ended client asked.
	select {
	case <-s.client.Done():
		v.exited, v.status = true, s.client.Wait()
	default:
	}
	v.now = time.Now()
	for _, r := range s.proxy.Requests() {
		s.traffic.note(r)
	}
	v.requests = s.traffic.all()
	return v
}

// until looks at the traffic until done, which must set its own deadline.
func (s *stage) until(ctx context.Context, done func(view) bool) (view, error) {
	for {
		if v := s.look(); done(v) {
			return v, context.Cause(ctx)
		}
		if err := backoff.Sleep(ctx, glance); err != nil {
			return view{}, err
		}
	}
}

// pause lets d go by, without losing sight of the traffic.
func (s *stage) pause(ctx context.Context, d time.Duration) error {
	end := time.Now().Add(d)
	_, err := s.until(ctx, func(v view) bool { return v.exited || !v.now.Before(end) })
	return err
}

func (s *stage) logTraffic(ctx context.Context) {
	if !s.Log.Enabled(ctx, slog.LevelDebug) {
		return
	}
	requests := s.traffic.all()
	for _, r := range requests {
		s.Log.DebugContext(ctx, "request", "drill", s.name, "at", r.Start.Sub(requests[0].Start).Round(time.Millisecond),
			"connection", r.Connection, "verb", r.Verb, "path", r.Path, "query", r.Query.Encode(), "status", r.Status,
			"events", r.Events, "error_code", r.ErrorCode, "last_version", r.LastResourceVersion, "ended_by", r.EndedBy, "faults", r.Faults)
	}
}
