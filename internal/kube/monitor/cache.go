package monitor

import (
	"context"
	"strconv"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// cacheKind says whether the server can bring a watch cache up to date when it is asked to.
// Before Kubernetes 1.31 it cannot, nor with an etcd that drops requests for progress.
// The cache of a quiet resource is then old, and healthy.
type cacheKind int

const (
	untested cacheKind = iota
	keepsUp
	lagging
)

// learn takes the answer to the first request that needed a current cache.
func (k *cacheKind) learn(err error) {
	switch {
	case *k != untested:
	case err == nil:
		*k = keepsUp
	case api.CauseOf(err) == api.Behind:
		*k = lagging
	}
}

const (
	// cacheWait is how long a consistent list waits for the watch cache before it reads etcd.
	// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/cacher/watch_cache.go#L52
	cacheWait = 3 * time.Second

	// stuckFor tells a stuck cache from one that is late because the server is busy.
	stuckFor = 10 * time.Second
)

// checkCache finds out whether the watch cache has reached the version that was just read.
func (c *check) checkCache(ctx context.Context, version uint64) (finding, error) {
	slow := time.Since(c.began) >= cacheWait
	if !slow && c.cache != untested {
		return healthy, nil
	}
	selection, _ := c.form.selection(c.selection)
	r := selection.ListNotOlderThan(1, strconv.FormatUint(version, 10))
	_, err := c.readHere(ctx, r)
	if c.cache.learn(err); c.cache == untested && refusesForm(err) {
		c.cache = keepsUp // It refuses this test, and so will never fail it.
	}
	if api.CauseOf(err) == api.Behind && c.cache == keepsUp {
		if err := backoff.Sleep(ctx, stuckFor); err != nil {
			return healthy, err
		}
		_, err = c.readHere(ctx, r)
	}
	switch behind := api.CauseOf(err) == api.Behind; {
	case behind && c.cache == keepsUp:
		return cacheStuck, nil
	case behind && slow:
		return cacheMayLag, nil
	case behind, refusesForm(err):
		return healthy, nil
	}
	return healthy, err
}

// confirmStuck follows a version read that was refused because the watch cache is behind. From
// 1.37 a server may do that, in place of reading etcd. It does not give the version.
// https://github.com/kubernetes/apiserver/blob/v0.37.4/pkg/storage/cacher/delegator.go#L166
func (c *check) confirmStuck(ctx context.Context, refusal error) (uint64, finding, error) {
	if err := backoff.Sleep(ctx, max(stuckFor, backoff.Jitter(api.RetryAfter(refusal)))); err != nil {
		return 0, healthy, err
	}
	if _, _, err := readVersion(ctx, c.selection, c.form, c.readHere); api.CauseOf(err) == api.Behind {
		return 0, cacheStuck, nil
	}
	return 0, healthy, refusal
}

// checkEtcd asks etcd for the version that the watch cache gave. After a restore under a
// running server, the cache answers all other lists from what it had before. A list of one
// key at an exact version always goes to etcd.
// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/cacher/cacher.go#L1338
//
// Once new writes have taken etcd past that version, the cache is still wrong, and nothing shows it.
// So the finding holds until the watch fails, as it does when the server is restarted.
func (c *check) checkEtcd(ctx context.Context, version uint64) (finding, error) {
	selection, _ := c.form.selection(c.selection)
	for times := 1; ; times++ {
		_, err := c.readHere(ctx, selection.ListAt(1, strconv.FormatUint(version, 10)))
		switch {
		case !answered(err):
			return healthy, err
		case api.CauseOf(err) != api.Behind:
			return healthy, nil
		case times == Confirmations:
			return etcdRestored, nil
		}
		if err := backoff.Sleep(ctx, max(RecheckDelay(times), backoff.Jitter(api.RetryAfter(err)))); err != nil {
			return healthy, err
		}
	}
}

func restoreError(version uint64) *api.Error {
	return api.Errorf(api.Behind, "the server's watch cache is at resourceVersion %d, which etcd has not reached; "+
		"if etcd was restored, restart every kube-apiserver", version)
}

// noteRestore has the finding checked again, and has every other resource read etcd soon.
func (c *check) noteRestore(version uint64) {
	switch t := c.target; {
	case t.resource.restored != nil:
	case t.restored:
		t.resource.restored = restoreError(version)
	default:
		t.due, t.etcdDue = time.Now().Add(stuckFor), true
		for _, other := range c.monitor.targets {
			if other != t && !other.restored && other.resource.restored == nil {
				other.asked, other.etcdDue = true, true
			}
		}
	}
}

// reportCache tells a member of the health of its watch cache.
func (c *check) reportCache(s *Member, version uint64, result finding) {
	switch {
	case s.resource.restored != nil:
		s.setCache(s.resource.restored)
	case result == etcdRestored:
		s.setCache(restoreError(version))
	case result != cacheStuck:
		s.setCache(nil)
		s.redial.count, s.redial.at = 0, time.Time{}
	case !time.Now().Before(s.redial.at):
		// The stream opens its watch again, perhaps on another backend.
		s.news.Cache = api.Errorf(api.Behind, "the server's watch cache is stuck, and does not reach etcd's version")
		s.redial.at = time.Now().Add(stuckFor << min(s.redial.count, 6))
		s.redial.count++
		c.target.connection.Failed(api.Stalled)
		s.wake()
	}
}
