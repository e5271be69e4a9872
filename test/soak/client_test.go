package soak

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/wsclient"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A client is a plain loop behind the proxy: it lists, and watches from the last
// version that it was given. It drops no repeat and notices no silence.
type client struct {
	subject  *subject
	resource string
	api      dynamic.ResourceInterface
	version  string

	mu      sync.Mutex
	objects objectSet
	stale   bool // a list is due
	hangUp  context.CancelFunc
}

func newClient(s *subject, resource string) (*client, error) {
	cfg, err := clientcmd.BuildConfigFromFlags("", filepath.Join(s.dir, "proxy", "kubeconfig"))
	if err != nil {
		return nil, err
	}
	if resource == s.upgraded {
		cfg.NextProtos = []string{"http/1.1"}
		cfg.Wrap(wsclient.Watches)
	}
	api, err := dynamic.NewForConfig(cfg)
	if err != nil {
		return nil, err
	}
	return &client{
		subject: s, resource: resource, objects: objectSet{}, stale: true,
		api: api.Resource(kinds[resource].Resource).Namespace(s.orders.Namespace),
	}, nil
}

func (c *client) run(ctx context.Context) {
	for ctx.Err() == nil {
		err := c.attempt(ctx)
		if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) || apierrors.IsTimeout(err) {
			if c.subject.ends == nil {
				c.subject.addProblem(fmt.Errorf("%w: the client of %s got an error that the proxy can heal: %w", check.ErrComplete, c.resource, err))
			}
			c.listAgain()
		}
		if err != nil {
			c.subject.locked(func() {
				c.subject.log = append(c.subject.log, fmt.Sprintf("%s the client of %s: %v", clock(time.Now()), c.resource, err))
			})
			_ = rig.Sleep(ctx, c.subject.orders.Silence/6) // The loop's condition sees the same.
		}
	}
}

func (c *client) attempt(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c.mu.Lock()
	stale := c.stale
	c.stale, c.hangUp = false, cancel
	c.mu.Unlock()
	if stale {
		if err := c.list(ctx); err != nil {
			c.listAgain()
			return err
		}
	}

	opts := metav1.ListOptions{LabelSelector: selector, ResourceVersion: c.version, AllowWatchBookmarks: true}
	if c.resource == c.subject.renewed {
		opts.TimeoutSeconds = new(int64(c.subject.orders.Silence.Seconds()))
	}
	w, err := c.api.Watch(ctx, opts)
	if err != nil {
		return err
	}
	defer w.Stop()
	began := time.Now()
	for e := range w.ResultChan() {
		if e.Type == watch.Error {
			return apierrors.FromObject(e.Object)
		}
		o := e.Object.(*unstructured.Unstructured)
		if c.version = o.GetResourceVersion(); e.Type != watch.Bookmark {
			c.take(check.Type(e.Type), o, false)
		}
	}
	if lasted := time.Since(began); lasted < time.Second { // client-go hides why.
		return fmt.Errorf("the watch ended after %v", lasted)
	}
	return nil
}

func (c *client) list(ctx context.Context) error {
	list, err := c.api.List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return err
	}
	unlisted := c.view()
	for _, o := range list.Items {
		switch old := unlisted[o.GetName()]; {
		case old == nil:
			c.take(check.Added, &o, true)
		case old.GetUID() != o.GetUID():
			c.take(check.Deleted, old, true)
			c.take(check.Added, &o, true)
		case serialOf(old) != serialOf(&o):
			c.take(check.Modified, &o, true)
		}
		delete(unlisted, o.GetName())
	}
	for _, old := range unlisted {
		c.take(check.Deleted, old, true)
	}
	c.version = list.GetResourceVersion()
	return nil
}

func (c *client) take(typ check.Type, o *unstructured.Unstructured, listed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.objects[o.GetName()] = o; typ == check.Deleted {
		delete(c.objects, o.GetName())
	}
	c.subject.addEvent(c.resource, check.Event{Change: changeOf(typ, o), Inferred: listed})
}

func (c *client) view() objectSet {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.objects)
}

func (c *client) listAgain() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stale = true
	c.hangUp()
}
