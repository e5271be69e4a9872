package monitor

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// check is one version read of a target, and the reads that its answer calls for.
type check struct {
	monitor *Monitor
	target  *target
	began   time.Time
	members []snapshot

	reader     Stream // whose selection is read
	selection  api.Selection
	form       form
	cache      cacheKind
	testsCache bool
	quick      bool          // see [resource.quick]
	etcd       bool          // is to be read
	limit      time.Duration // of each request
	requests   int
}

// snapshot is a member as it was before the read, which must not be older than that.
type snapshot struct {
	*Member
	Progress
}

// finding is the result of a check.
type finding int

const (
	healthy      finding = iota
	onceBehind           // a lagging replica, or a restore that new writes have just hidden
	wentBack             // every read was behind a position
	cacheMayLag          // the watch cache is behind etcd, as it has been before
	cacheStuck           // the same, and version reads wait for it
	etcdRestored         // the watch cache is ahead of etcd
	cutOff               // this API server cannot read, and another can
)

// begin prepares a check. t must have members.
func (m *Monitor) begin(t *target) *check {
	now, r := time.Now(), t.resource
	if now.After(r.formExpires) {
		r.form = oneName
	}
	c := &check{
		monitor: m, target: t, began: now, form: r.form, cache: r.cache, quick: r.quick,
		testsCache: m.testsCache(t), etcd: t.etcdDue || m.etcdTurn(t, now),
	}
	for member := range t.members {
		c.members = append(c.members, snapshot{member, member.stream.Progress()})
		c.etcd = c.etcd || member.news.Cache != nil && r.restored == nil
	}
	// The stream that has come furthest is the first to show a rollback. If reads fail,
	// the rights of another may do better.
	slices.SortFunc(c.members, func(a, b snapshot) int { return cmp.Compare(b.Position, a.Position) })
	reader := c.members[t.failures%len(c.members)]
	c.reader, c.selection = reader.stream, reader.selection

	c.limit = max(m.maxSilence/3, 2*cacheWait) << min(t.failures, 2)
	if c.etcd {
		m.etcdChecked, r.etcdChecked = now, now
	}
	t.running++
	t.asked, t.checked, t.due = false, now, now.Add(m.period())
	m.countRead()
	return c
}

func (c *check) run(ctx context.Context) {
	version, result, err := c.find(ctx)
	m := c.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	c.target.running--
	if m.ctx.Err() != nil {
		return
	}
	if err != nil {
		c.failed(err)
	} else {
		c.report(version, result)
	}
	m.schedule()
}

func (c *check) find(ctx context.Context) (version uint64, _ finding, err error) {
	version, c.form, err = readVersion(ctx, c.selection, c.form, c.readHere)
	if cannotRead(err) {
		return c.compareBackends(ctx, err)
	}
	if api.CauseOf(err) == api.Behind {
		return c.confirmStuck(ctx, err)
	}
	if err != nil || version == 0 {
		return 0, healthy, err
	}
	if version < c.members[0].Position {
		version, result, err := c.confirmRollback(ctx)
		if result == wentBack && c.form.oneKey() {
			return c.checkOldCache(ctx, version, wentBack)
		}
		return version, result, err
	}
	if c.form == streaming {
		return version, healthy, nil
	}
	result, err := c.checkCache(ctx, version)
	if result == healthy && err == nil && c.etcd && c.form.oneKey() {
		if c.cache == lagging {
			return c.checkOldCache(ctx, version, healthy)
		}
		result, err = c.checkEtcd(ctx, version)
	}
	return version, result, err
}

// readHere reads on the connection of the target's watches.
func (c *check) readHere(ctx context.Context, r api.Request) (uint64, error) {
	r.Connection = c.target.connection
	return c.read(ctx, r)
}

func (c *check) read(ctx context.Context, r api.Request) (uint64, error) {
	m := c.monitor
	if c.requests++; c.requests > 1 {
		m.mu.Lock()
		m.countRead()
		m.mu.Unlock()
	}
	return m.read(ctx, c.reader, r, c.limit)
}

// read makes a request as a stream, and notes if the server has answered.
func (m *Monitor) read(ctx context.Context, as Stream, r api.Request, limit time.Duration) (uint64, error) {
	version, err := as.Read(ctx, r, limit)
	if answered(err) {
		m.mu.Lock()
		m.answered = time.Now()
		m.mu.Unlock()
	}
	return version, err
}

// answered reports whether the server is at work. A gateway makes a 5xx of its own when it is not.
func answered(err error) bool {
	failure, ok := errors.AsType[*api.Error](err)
	return err == nil || ok && (failure.Explained != nil || failure.Cause == api.Throttled || failure.Cause == api.Malformed ||
		failure.Code != 0 && failure.Code < http.StatusInternalServerError)
}

// Confirmations is how often a server must be seen behind before a rollback is accepted. Once
// may be a lagging replica.
const Confirmations = 3

// RecheckDelay is the wait after the server was seen behind so many times.
func RecheckDelay(times int) time.Duration { return backoff.Delay(times+1, time.Second) }

// confirmRollback asks other backends too. It reads an object, since an aggregated API
// may give an empty list no true version.
func (c *check) confirmRollback(ctx context.Context) (version uint64, _ finding, err error) {
	from := c.form
	if _, ok := firstObject.selection(c.selection); ok {
		from = max(from, firstObject)
	}
	for times := 1; times < Confirmations; times++ {
		wait := RecheckDelay(times)
		if err := backoff.Sleep(ctx, wait); err != nil {
			return 0, healthy, err
		}
		c.monitor.client.Redial(wait)
		version, from, err = readVersion(ctx, c.selection, from, c.read)
		if err != nil || version == 0 || version >= c.members[0].Position {
			return version, onceBehind, err
		}
	}
	return version, wentBack, nil
}
