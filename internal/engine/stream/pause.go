package stream

import (
	"context"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// pause backs off, and after a lasting failure waits for the budget. It ends early if wake is
// closed, or if there are new credentials that may mend the failure.
func pause(ctx context.Context, client *api.Client, failure *api.Error, st step, wake <-chan struct{}) error {
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	changed := client.CredentialsChanged(failure)
	if wake != nil || changed != nil {
		go func() {
			select {
			case <-wake:
			case <-changed:
			case <-waiting.Done():
			}
			cancel()
		}()
	}
	// Only the end of ctx is a failure.
	until := time.Now().Add(st.delay)
	if st.queue != "" {
		_ = client.Budget().WaitToRetry(waiting, st.queue, st.failing)
	}
	_ = backoff.Sleep(waiting, time.Until(until))
	return context.Cause(ctx)
}

// releaseQueue lets others try, if an attempt shows that the failure for which it has waited in
// a queue is over. Otherwise it returns the queue.
func releaseQueue(client *api.Client, queue api.Queue, o outcome) api.Queue {
	if queue == "" || !o.ends(queue) {
		return queue
	}
	client.Budget().Release(queue)
	return ""
}
