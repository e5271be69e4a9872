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
