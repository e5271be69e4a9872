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

// narrowed returns the selection of the check's version reads.
func (c *check) narrowed() api.Selection {
	selection, _ := c.form.selection(c.selection)
	return selection
}

// listFromCache is answered once the watch cache has reached a version.
func (c *check) listFromCache(limit int, version uint64) api.Request {
	return c.narrowed().ListNotOlderThan(limit, strconv.FormatUint(version, 10))
}

// listFromEtcd asks for an exact version. For one key, that always goes to etcd.
// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/cacher/cacher.go#L1338
func (c *check) listFromEtcd(version uint64) api.Request {
	return c.narrowed().ListAt(1, strconv.FormatUint(version, 10))
}

// testsCache reports whether a check of t should find out the kind of its cache. Where reads are
// scarce, it does so only if an earlier one has failed to start the bookmarks.
func (m *Monitor) testsCache(t *target) bool {
	scarce := m.readTime(2*len(m.targets)) > leastPeriod
	return t.resource.cache == untested && (!scarce || !t.checked.IsZero() && !t.resource.bookmarks)
}

// testCache learns the kind of the cache, from a version read that did not have to wait.
func (c *check) testCache(ctx context.Context, version uint64) error {
	limit := 1
	if c.form.oneKey() {
		if c.cacheVersion(ctx) >= version {
			c.cache = keepsUp
			return nil
		}
		// That may have been another backend, so the next request decides. Before 1.31 it would
		// go to etcd if it had a limit.
		// https://github.com/kubernetes/apiserver/blob/v0.30.0/pkg/storage/cacher/cacher.go#L737
		limit = 0
	}
	_, err := c.readHere(ctx, c.listFromCache(limit, version))
	if refusesForm(err) {
		err = nil // It refuses this test, and so will never fail it.
	}
	if c.cache.learn(err); c.cache == untested {
		return err
	}
	return nil
}

// cacheVersion returns the version of the watch cache, or zero if the server does not give it.
func (c *check) cacheVersion(ctx context.Context) uint64 {
	version, _ := c.readHere(ctx, c.listFromCache(1, 0))
	return version
}

// checkCache finds out whether the watch cache has reached the version that was just read.
func (c *check) checkCache(ctx context.Context, version uint64) (finding, error) {
	if time.Since(c.began) < cacheWait {
		if c.quick = true; c.testsCache {
			return healthy, c.testCache(ctx, version)
		}
		return healthy, nil
	}
	r := c.listFromCache(1, version)
	_, err := c.readHere(ctx, r)
	if api.CauseOf(err) == api.Behind {
		if !c.quick {
			c.cache.learn(err)
		}
		if c.cache == lagging {
			return cacheMayLag, nil
		}
		if err := backoff.Sleep(ctx, stuckFor-2*cacheWait); err != nil { // The next two reads take the rest.
			return healthy, err
		}
		if !c.readsWaitForCache(ctx, version) {
			return cacheMayLag, nil
		}
		_, err = c.readHere(ctx, r)
	}
	switch {
	case api.CauseOf(err) == api.Behind:
		return cacheStuck, nil
	case refusesForm(err):
		return healthy, nil
	}
	return healthy, err
}

// readsWaitForCache reports whether a version read takes much longer than a read of etcd. If it does
// not, the server is only slow. One that cannot move its cache passes the test too, just after a write.
func (c *check) readsWaitForCache(ctx context.Context, version uint64) bool {
	timed := func(r api.Request) time.Duration {
		began := time.Now()
		_, _ = c.readHere(ctx, r) // The time counts, whatever the answer.
		return time.Since(began)
	}
	took := timed(c.narrowed().List(1, ""))
	if took >= cacheWait && c.form.oneKey() {
		took -= timed(c.listFromEtcd(version))
	}
	return took >= cacheWait/2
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
// running server, the cache answers all other lists from what it had before.
//
// Once new writes have taken etcd past that version, the cache is still wrong, and nothing shows it.
// So the finding holds until the watch fails, as it does when the server is restarted.
func (c *check) checkEtcd(ctx context.Context, version uint64) (finding, error) {
	// Any etcd has reached version 1. A server that refuses that too refuses the request itself.
	for times, asked := range []uint64{version, 1, version} {
		_, err := c.readHere(ctx, c.listFromEtcd(asked))
		if !answered(err) {
			return healthy, err
		}
		if behind := api.CauseOf(err) == api.Behind; behind != (asked == version) {
			return healthy, nil
		}
		if err := backoff.Sleep(ctx, max(RecheckDelay(times), backoff.Jitter(api.RetryAfter(err)))); err != nil {
			return healthy, err
		}
	}
	return etcdRestored, nil
}

// checkOldCache is [check.checkEtcd] for a server whose version reads go to etcd, as before 1.31.
// There, the cache must be asked for its own version.
func (c *check) checkOldCache(ctx context.Context, version uint64, otherwise finding) (uint64, finding, error) {
	if cached := c.cacheVersion(ctx); cached > version {
		if result, _ := c.checkEtcd(ctx, cached); result == etcdRestored {
			return cached, etcdRestored, nil
		}
	}
	return version, otherwise, nil
}
