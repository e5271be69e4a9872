package rig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"

	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/test/controlplane"
)

// Writer changes the objects of a target and records each change. It makes one
// request at a time, so its order is the server's. After an error the record
// cannot be trusted, since the write may have happened.
type Writer struct {
	target  Target
	client  dynamic.ResourceInterface
	patcher metadata.ResourceInterface // its answers are far cheaper to decode

	mu      sync.Mutex
	written []check.Change
	uids    map[string]types.UID

	round  sync.Mutex // held for a whole round
	rounds int
}

// NewWriter writes straight to the server, past any fault.
func NewWriter(plane *controlplane.ControlPlane, target Target) *Writer {
	return &Writer{
		target:  target,
		client:  plane.Dynamic.Resource(target.Kind.Resource).Namespace(target.Namespace),
		patcher: plane.Metadata.Resource(target.Kind.Resource).Namespace(target.Namespace),
		uids:    map[string]types.UID{},
	}
}

// Written returns the changes so far.
func (w *Writer) Written() []check.Change {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.written)
}

// Create makes an object with the given top-level fields, which may be nil.
func (w *Writer) Create(ctx context.Context, name string, fields map[string]any) error {
	return w.write(check.Added, name, func() (metav1.Object, error) {
		return w.client.Create(ctx, w.target.object(name, w.numbered(name, fields)), metav1.CreateOptions{})
	})
}

// Patch merges fields into an object. They must change it.
func (w *Writer) Patch(ctx context.Context, name string, fields map[string]any) error {
	return w.write(check.Modified, name, func() (metav1.Object, error) { return w.patch(ctx, name, fields) })
}

// Modify changes an annotation, which every representation carries, to a new
// value with so many bytes of padding.
func (w *Writer) Modify(ctx context.Context, name string, padding int) error {
	return w.write(check.Modified, name, func() (metav1.Object, error) {
		value := strconv.Itoa(len(w.written)) + strings.Repeat(".", padding)
		return w.patch(ctx, name, map[string]any{"metadata": map[string]any{"annotations": map[string]string{"write": value}}})
	})
}

// Delete removes an object.
func (w *Writer) Delete(ctx context.Context, name string) error {
	return w.write(check.Deleted, name, func() (metav1.Object, error) {
		gone := &metav1.ObjectMeta{Name: w.target.objectName(name), UID: w.uids[name]}
		return gone, w.client.Delete(ctx, gone.Name, metav1.DeleteOptions{})
	})
}

func (w *Writer) patch(ctx context.Context, name string, fields map[string]any) (metav1.Object, error) {
	patch, err := json.Marshal(w.numbered(name, fields))
	if err != nil {
		return nil, err
	}
	return w.patcher.Patch(ctx, w.target.objectName(name), types.MergePatchType, patch, metav1.PatchOptions{})
}

// numbered adds the kind's Numbered fields for the write that is under way.
func (w *Writer) numbered(name string, fields map[string]any) map[string]any {
	if w.target.Kind.Numbered == nil {
		return fields
	}
	all := w.target.Kind.Numbered(name, len(w.written))
	maps.Copy(all, fields)
	return all
}

func (w *Writer) write(change check.Type, name string, request func() (metav1.Object, error)) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	object, err := request()
	if err != nil {
		return fmt.Errorf("write %s %s: %w", change, name, err)
	}
	w.uids[name] = object.GetUID()
	w.written = append(w.written, check.Change{
		Type:            change,
		Namespace:       w.target.Namespace,
		Name:            object.GetName(),
		UID:             string(object.GetUID()),
		ResourceVersion: object.GetResourceVersion(),
	})
	return nil
}

// Seed creates what Round needs, and two objects that it never touches.
func (w *Writer) Seed(ctx context.Context) error {
	for _, name := range []string{"still-a", "still-b", "changing", "reborn", "passing-0"} {
		if err := w.Create(ctx, name, nil); err != nil {
			return err
		}
	}
	return nil
}

// Round makes every kind of change: it creates an object, modifies one twice,
// deletes one, and deletes and recreates one.
func (w *Writer) Round(ctx context.Context) error {
	w.round.Lock()
	defer w.round.Unlock()
	defer bursts.Acquire()()
	w.rounds++
	return errors.Join(
		w.Create(ctx, "passing-"+strconv.Itoa(w.rounds), nil),
		w.Modify(ctx, "changing", 0),
		w.Delete(ctx, "passing-"+strconv.Itoa(w.rounds-1)),
		w.Delete(ctx, "reborn"),
		w.Create(ctx, "reborn", nil),
		w.Modify(ctx, "changing", 0),
	)
}

// Churn writes at least one Round, with a pause after each, until stop. That
// lets a round finish, so that the record stays exact, and may be called again.
func (w *Writer) Churn(ctx context.Context, pause time.Duration) (stop func() error) {
	running, cancel := context.WithCancel(ctx)
	result := make(chan error, 1)
	go func() {
		err := w.Round(ctx)
		for err == nil && Sleep(running, pause) == nil {
			err = w.Round(ctx)
		}
		result <- err
	}()
	return sync.OnceValue(func() error {
		cancel()
		return <-result
	})
}
