// Package channel has what is done with channels that carry no values.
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

// Signal wakes the reader of a channel with room for one, unless it is to wake already.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
