package simapi

import (
	"slices"
	"time"
)

// Compact forgets all history. Open watches go on, but a new one that has missed
// a write gets 410, as does a continue token from before the last write.
func (s *Server) Compact() {
	s.lock()
	defer s.mu.Unlock()
	s.compacted = s.revision
	for _, c := range s.collections {
		c.oldest = max(c.oldest, s.cache(c).lastWrite())
	}
}

// Restart ends all watches. A new one must start at the current revision, even
// if its own resource has not changed.
func (s *Server) Restart() {
	s.lock()
	defer s.mu.Unlock()
	s.restart()
}

func (s *Server) restart() {
	for _, c := range s.collections {
		c.restart(s.revision)
	}
	s.wake()
}

// Gap calls write, and loses the history of what that writes. Open watches get the
// earlier writes and then 410, as does a new one from before the end of the gap.
// Calls must not overlap.
func (s *Server) Gap(write func()) {
	s.lock()
	s.gaps = append(s.gaps, s.revision)
	s.mu.Unlock()
	defer func() {
		s.lock()
		defer s.mu.Unlock()
		s.gapsEnded++
		s.advance()
		s.compacted = s.revision
		for _, c := range s.collections {
			c.oldest = s.revision
		}
	}()
	write()
}

// Bookmark makes a new revision, and returns it. Every watch, open or not yet, sends
// a bookmark as soon as it has got there.
func (s *Server) Bookmark() int64 {
	s.lock()
	defer s.mu.Unlock()
	s.advance()
	s.announced = s.revision
	return s.revision
}

// advance moves storage and the watch caches to a new revision, in which nothing is written.
func (s *Server) advance() {
	s.revision++
	for _, c := range s.collections {
		if cache := s.cache(c); !s.stuck(c) {
			cache.version = max(cache.version, s.revision)
		}
	}
	s.wake()
}

// Snapshot is a backup of the objects.
type Snapshot struct{ revision int64 }

// Snapshot takes a backup. Restoring an earlier one makes it useless.
func (s *Server) Snapshot() Snapshot {
	s.lock()
	defer s.mu.Unlock()
	return Snapshot{s.revision}
}

// Restore restarts the server from a backup, so that its revision goes back and
// versions are used again. [Server.Written] gains the changes that undo the rest.
func (s *Server) Restore(backup Snapshot) {
	s.lock()
	defer s.mu.Unlock()
	s.restore(backup)
	s.restart()
}

// RestoreStorage is [Server.Restore] under a server that keeps running. Watches stay
// open. A watch cache keeps its objects and its version, serves consistent lists,
// and sees no write until the revision has passed that version.
func (s *Server) RestoreStorage(backup Snapshot) {
	s.lock()
	defer s.mu.Unlock()
	s.updateCaches()
	s.restore(backup)
	for _, c := range s.collections {
		if !c.resource.cached() {
			c.fillCache(s.revision)
		}
	}
}

func (s *Server) restore(backup Snapshot) {
	for _, c := range s.collections {
		restored := c.at(backup.revision)
		for _, o := range sorted(c.objects) {
			if r := restored[o.key]; r == nil || r.GetUID() != o.GetUID() {
				c.written = append(c.written, write{revision: backup.revision, at: time.Now(), key: o.key, before: o})
				delete(c.objects, o.key)
			}
		}
		for _, r := range sorted(restored) {
			if o := c.objects[r.key]; o != r {
				c.written = append(c.written, write{revision: backup.revision, at: time.Now(), key: r.key, before: o, after: r})
			}
		}
		c.objects = restored
		// Clipped, since a watch may still be reading what is cut off.
		c.log = slices.Clip(c.log[:len(c.log)-len(c.since(backup.revision))])
	}
	s.revision, s.compacted = backup.revision, backup.revision
}

// Forget frees what the server has recorded, so that a long test can watch the
// heap. The history up to the snapshot expires, [Server.Requests] is emptied, and
// [Server.Written] begins again, with an addition for each present object.
func (s *Server) Forget(upTo Snapshot) {
	s.lock()
	defer s.mu.Unlock()
	s.requests, s.compacted = nil, max(s.compacted, upTo.revision)
	for _, c := range s.collections {
		c.cache.log = slices.Clone(s.cache(c).since(upTo.revision))
		c.log, c.oldest, c.written = slices.Clone(c.since(upTo.revision)), max(c.oldest, upTo.revision), nil
		for _, o := range sorted(c.objects) {
			c.written = append(c.written, write{key: o.key, after: o})
		}
	}
}
