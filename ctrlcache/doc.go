// Package ctrlcache is a cache for controller-runtime whose watches heal, which waits for
// CRDs, and which knows its own health.
//
//	mgr, err := ctrl.NewManager(cfg, ctrl.Options{NewCache: ctrlcache.New})
//
// It runs controller-runtime's own informers through a [steadywatch.Healer]. So it takes
// every [cache.Options], it saves no memory, and an object that does not decode still stops
// its informer. [Ready], [Live] and [Status] say what is wrong with which kind. While the
// cache runs, its metrics are in controller-runtime's registry.
//
// # A kind that is absent
//
// A kind is absent while the server's discovery works and lacks it at the version asked for.
// It then counts as synced, so that controllers start, and takes handlers and indexes as
// usual. Get and List fail with an error that [meta.IsNoMatchError] knows. A 403 or a failed
// discovery alone is never taken for absence.
//
// When the kind comes, its informers start. When it goes, each handler gets a
// [toolscache.DeletedFinalStateUnknown] for every object that it still knows.
//
// All absent kinds share one read of discovery, about every 5 s. With the rights to list and watch
// CRDs, a new one is found sooner. A kind is absent about a second after its CRD has gone, when the
// server ends its watch.
//
// The manager's client is not a part of the cache. It reads unstructured objects from the server,
// unless Client.Cache.Unstructured is set, so such a read gets a 404 after the CRD has gone. It
// also remembers a kind's scope and plural for writes.
//
// A forbidden kind is not absent. As with the stock cache, a read of it waits until its context
// ends, and no controller starts.
//
// # Metrics
//
// The label watcher is "ctrlcache", or "ctrlcache-2" for a second cache in the process.
//
// # Your own options
//
// The Healer makes its own connections from the [rest.Config], with the transport wrappers
// that it has. An HTTPClient that differs from the configuration's carries all requests
// instead, but its connections cannot be replaced, which is logged.
//
// The Mapper is asked first. When a kind comes, goes or changes its scope, the Mapper is made
// to read discovery again. If it still disagrees with the server, the cache follows the
// server, and logs that. NewInformer is called again each time that a kind comes.
//
// An informer outlives those of client-go that are behind it, so it is only a
// [cache.Informer], and not a [toolscache.SharedIndexInformer].
package ctrlcache
