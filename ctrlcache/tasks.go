package ctrlcache

import "sync"

// tasks are the goroutines of a cache. Those that are added before start wait for it, without
// a goroutine. Those that are added after wait are dropped.
type tasks struct {
	mu             sync.Mutex
	started, ended bool
	waiting        []func()
	running        sync.WaitGroup
}

func (t *tasks) add(task func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case !t.started:
		t.waiting = append(t.waiting, task)
	case !t.ended:
		t.running.Go(task)
	}
}

func (t *tasks) start() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, task := range t.waiting {
		t.running.Go(task)
	}
	t.started, t.waiting = true, nil
}

func (t *tasks) wait() {
	t.mu.Lock()
	t.ended = true
	t.mu.Unlock()
	t.running.Wait()
}
