package ctrlcache

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
)

// latch is a real informer of nothing, with one handler. Both are synced once open has been
// called, and have goroutines only during that call.
//
// The interfaces of client-go gain methods that tell of the sync, such as HasSyncedChecker in
// v0.36, whose types do not exist before. A type that embeds a latch's has them in every version.
type latch struct {
	informer     toolscache.SharedIndexInformer
	registration toolscache.ResourceEventHandlerRegistration
	once         sync.Once
}

var nothing = &toolscache.ListWatch{
	ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) { return new(metav1.List), nil },
	WatchFuncWithContext: func(_ context.Context, opts metav1.ListOptions) (watch.Interface, error) {
		if opts.SendInitialEvents != nil {
			return nil, errors.ErrUnsupported
		}
		return watch.NewFake(), nil
	},
}

func newLatch() *latch {
	// Without a resync, v0.34 waits on a channel of its package, which stops the clock of testing/synctest.
	l := &latch{informer: toolscache.NewSharedIndexInformer(nothing, new(metav1.PartialObjectMetadata), time.Hour, nil)}
	l.registration, _ = l.informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{}) // It fails only after a run.
	return l
}

func (l *latch) open() {
	l.once.Do(func() {
		ctx, cancel := context.WithCancel(logr.NewContext(context.Background(), logr.Discard()))
		var running sync.WaitGroup
		running.Go(func() { l.informer.RunWithContext(ctx) })
		poll(ctx, func() bool { return l.informer.HasSynced() && l.registration.HasSynced() })
		cancel()
		running.Wait()
	})
}
