package faults

// A signal wakes everyone who waits for the next change. Its owner's mutex guards it.
type signal struct{ next chan struct{} }

func (s *signal) wait() <-chan struct{} {
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

func (s *signal) notify() {
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}
