package faults

// CleanClose ends a watch between two events with no error, as the server does
// to a slow reader, at a shutdown, or when a CRD changes.
func CleanClose() Fault {
	return Fault{name: "clean-close", hits: isWatch, onResponse: fireThen(func(*exchange, *Injection) error { return errFinished })}
}
