package ctrlcache

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
)

// source is an informer of client-go. A generation has one for each namespace that the options name.
type source struct {
	toolscache.SharedIndexInformer
	running, ended chan struct{}

	server   toolscache.ListerWatcherWithContext
	watching atomic.Bool // a watch has opened since the last list

	// failure is what the Healer cannot mend, such as a 403 or an object that does not decode.
	failure atomic.Pointer[error]
}

func (s *source) RunWithContext(ctx context.Context) {
	close(s.running)
	defer close(s.ended)
	s.SharedIndexInformer.RunWithContext(ctx)
}

// SetTransform notes an error that spoils a whole list. The informer then lists again, and never watches.
func (s *source) SetTransform(transform toolscache.TransformFunc) error {
	if transform == nil {
		return s.SharedIndexInformer.SetTransform(nil)
	}
	return s.SharedIndexInformer.SetTransform(func(obj any) (any, error) {
		obj, err := transform(obj)
		if err != nil && !s.watching.Load() {
			s.failure.Store(new(fmt.Errorf("transform: %w", err)))
		}
		return obj, err
	})
}

// probeTimeout cuts the Healer's retries short.
const probeTimeout = 2 * time.Second

// probe makes a small request, only for the [observer] to see the answer.
func (s *source) probe(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, _ = s.server.ListWithContext(ctx, metav1.ListOptions{Limit: 1})
}

var errListInstead = errors.New("the last attempt failed, so a plain list is wanted")

// observe keeps a failure until a list and its watch have both worked. The watch error handler
// belongs to the user, and would not tell when a failure ends.
func (s *source) observe(plain toolscache.ListerWatcher) toolscache.ListerWatcher {
	s.server = toolscache.ToListerWatcherWithContext(plain)
	fail := func(ctx context.Context, err error) {
		if ctx.Err() == nil && !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
			s.failure.Store(&err)
		}
	}
	return &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			s.watching.Store(false)
			list, err := s.server.ListWithContext(ctx, opts)
			if err != nil {
				fail(ctx, err)
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			// Whether a streaming list works shows only in its events. If it fails, the informer lists.
			streaming := opts.SendInitialEvents != nil && *opts.SendInitialEvents
			if streaming && s.failure.Load() != nil {
				return nil, errListInstead
			}
			w, err := s.server.WatchWithContext(ctx, opts)
			if err == nil {
				s.watching.Store(true)
				s.failure.Store(nil)
			} else if !streaming {
				fail(ctx, err)
			}
			return w, err
		},
	}
}
