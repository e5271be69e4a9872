// Package channel reads channels that carry no values, and are closed as a signal.
package channel

// IsClosed does not wait. A nil channel is never closed.
func IsClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
