package faults

// CleanClose ends a watch between two events with no error, as the server does
// to a slow reader, at a shutdown, or when a CRD changes.
// See https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/cacher/cache_watcher.go#L178
func CleanClose() Fault {
	return Fault{name: "clean-close", hits: isWatch, onResponse: fireThen(func(*exchange, *Injection) error { return errFinished })}
}
