package drill

import (
	"context"
	"log/slog"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// pollInterval is the time between two snapshots of the traffic. Verdicts depend on
// the times in the records, not on those of the snapshots.
const pollInterval = 50 * time.Millisecond

// A session is one proxy and one run of the client.
type session struct {
	Options
	name       string
	proxy      *faults.Proxy
	traffic    *traffic
	client     Client
	prober     prober
	injections []*faults.Injection
}

// A snapshot is what is known at one moment.
type snapshot struct {
	now      time.Time
	requests []request
	exited   bool
	status   int
	probe    probeStatus
}

func newSession(o Options, d Drill) (*session, error) {
	s := &session{Options: o, name: d.Name, traffic: &traffic{requests: map[int]request{}, groups: map[string]bool{}}}
	// The proxy reports each start and end, so it needs to keep only what is open.
	o.Proxy.HTTP1, o.Proxy.Observe, o.Proxy.History = d.http1, s.traffic.note, 1
	o.Proxy.Rejected = s.traffic.noteRejection
	var err error
	s.proxy, err = faults.Start(o.Upstream, o.Proxy)
	return s, err
}

func (s *session) startClient(ctx context.Context) error {
	client, err := s.Start(s.name, s.proxy)
	if err != nil {
		return err
	}
	s.client = client
	if s.Probe != nil {
		s.prober.start(ctx, s.Probe)
	}
	return nil
}

func (s *session) inject(f faults.Fault, rules ...faults.Rule) *faults.Injection {
	in := s.proxy.Inject(f, rules...)
	s.injections = append(s.injections, in)
	return in
}

// close lifts the faults first, so that the client can release a Lease as it stops.
func (s *session) close(ctx context.Context) {
	s.logTraffic(ctx)
	s.prober.stop()
	for _, in := range s.injections {
		in.Lift()
	}
	if s.client != nil {
		s.client.Stop()
	}
	s.proxy.Close()
}

func (s *session) takeSnapshot() (v snapshot) {
	// This comes first, so that the snapshot has all requests of a client that has exited.
	select {
	case <-s.client.Done():
		v.exited, v.status = true, s.client.Wait()
	default:
	}
	v.now = time.Now()
	v.probe = s.prober.current()
	for _, r := range s.proxy.Requests() {
		s.traffic.note(r)
	}
	v.requests = s.traffic.all()
	return v
}

// until polls the traffic until done, which must set its own deadline.
func (s *session) until(ctx context.Context, done func(snapshot) bool) (snapshot, error) {
	for {
		if v := s.takeSnapshot(); done(v) {
			return v, context.Cause(ctx)
		}
		if err := backoff.Sleep(ctx, pollInterval); err != nil {
			return snapshot{}, err
		}
	}
}

// pause waits for d, and keeps polling the traffic.
func (s *session) pause(ctx context.Context, d time.Duration) error {
	end := time.Now().Add(d)
	_, err := s.until(ctx, func(v snapshot) bool { return v.exited || !v.now.Before(end) })
	return err
}

func (s *session) logTraffic(ctx context.Context) {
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
