package rule

import (
	"context"
	"fmt"

	"github.com/steadywatch/steadywatch/internal/kube"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/rule/leader"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

// Election makes a rule one of several replicas, of which only the holder of this
// Lease works. Without a Name there is no election.
type Election struct {
	Namespace, Name string
	leader.Timing
}

// A candidate is a rule that takes part in an election.
type candidate struct {
	*rule
	election *leader.Candidate
	standby  *standby
	close    func()
}

// newCandidate has a check for all that the work needs: the Lease, each resource,
// the state and the sink.
func (r *rule) newCandidate() (*candidate, error) {
	conn, disconnect, err := kube.Of(r.cluster).Connect()
	if err != nil {
		return nil, err
	}
	// The Lease has its own connection, with shorter time limits.
	lease, err := leader.NewLease(conn.Client.Login(), r.Election.Namespace, r.Election.Name, r.Election.RenewDeadline)
	if err != nil {
		disconnect()
		return nil, err
	}
	checkLease := func(ctx context.Context) error {
		for range 2 { // It reads and writes.
			if err := conn.Client.Budget().Wait(ctx, "Lease"); err != nil {
				return err
			}
		}
		return lease.Check(ctx)
	}
	s := &standby{checks: []check{{"Lease " + lease.Describe(), checkLease}}, every: r.maxSilence, log: r.Log}
	for _, spelling := range r.Resources {
		q, _ := discovery.Parse(spelling) // The first worker has checked it.
		s.checks = append(s.checks, check{q.String(), r.newAccessCheck(conn, q).run})
	}
	if r.State.Saved() {
		s.checks = append(s.checks, check{"the state", r.State.check})
	}
	if _, prints := r.Destination.(*Printer); !prints {
		s.checks = append(s.checks, check{"the sink", r.checkSink})
	}
	election := leader.New(leader.PreferOthers(lease, s.failing), r.Election.Timing, r.Log)
	s.election = election.Status
	return &candidate{r, election, s, func() { disconnect(); lease.Close() }}, nil
}

func (r *rule) checkSink(ctx context.Context) error {
	if r.DeadLetter != "" {
		if err := sink.CheckDeadLetter(r.DeadLetter); err != nil {
			return fmt.Errorf("--dead-letter: %w", err)
		}
	}
	return r.Destination.check(ctx)
}

// run runs a worker for each term that this replica wins.
func (c *candidate) run(ctx context.Context) error {
	c.standby.start(ctx)
	defer c.standby.stop()
	return c.election.Run(ctx, func(leading context.Context, term *leader.Term) error {
		c.standby.stop()
		defer c.standby.start(ctx)
		w, err := c.newWorker(term)
		if err != nil {
			return err
		}
		c.monitor.show(w.watcher)
		defer c.monitor.show(nil)
		return w.inTerm(func() error { return w.run(leading) })
	})
}
