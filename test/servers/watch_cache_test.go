package servers_test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A cacheScene is a server of the test's own, and ConfigMaps in one namespace of it.
type cacheScene struct {
	t      *testing.T
	plane  *controlplane.ControlPlane
	target rig.Target
	writer *rig.Writer
}

func newCacheScene(t *testing.T) cacheScene {
	t.Helper()
	t.Parallel()
	plane := ownPlane(t, controlplane.Options{})
	target := rig.NewTarget(t, plane, rig.ConfigMaps)
	s := cacheScene{t, plane, target, rig.NewWriter(plane, target)}
	rig.Must(t, s.writer.Create(t.Context(), "still", nil))
	return s
}

// readVersion lists one name that no object has, with no retry.
func (s cacheScene) readVersion(version string, match metav1.ResourceVersionMatch) (string, error) {
	var list corev1.ConfigMapList
	request := s.plane.Client.CoreV1().RESTClient().Get().AbsPath(s.target.Path()).Param("fieldSelector", "metadata.name=absent")
	if match != "" {
		request.Param("resourceVersion", version).Param("resourceVersionMatch", string(match))
	}
	err := request.MaxRetries(0).Do(s.t.Context()).Into(&list)
	return list.ResourceVersion, err
}

// bookmarks returns the versions of those that a short watch gets.
func (s cacheScene) bookmarks(from string) (versions []string) {
	w, err := s.plane.Client.CoreV1().ConfigMaps(s.target.Namespace).Watch(s.t.Context(),
		metav1.ListOptions{ResourceVersion: from, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(6))})
	rig.Must(s.t, err)
	for e := range w.ResultChan() {
		testkit.Equal(s.t, e.Type, watch.Bookmark)
		versions = append(versions, e.Object.(metav1.Object).GetResourceVersion())
	}
	return slices.Compact(versions)
}

// backUp takes a snapshot, and returns a function that restores it under the apiserver.
func (s cacheScene) backUp() (restore func()) {
	ctx := s.t.Context()
	backup, err := s.plane.Snapshot(ctx)
	rig.Must(s.t, err)
	lost := rig.NewWriter(s.plane, s.target)
	for i := range 200 {
		rig.Must(s.t, lost.Create(ctx, "lost-"+strconv.Itoa(i), nil))
	}
	return func() {
		rig.Must(s.t, s.plane.RestoreEtcd(ctx, backup, 0))
		rig.Await(s.t, func() error { _, err := s.readVersion("", ""); return err })
	}
}

// awaitReport waits for the two minutes that are promised, and returns the cause.
func awaitReport(t *testing.T, status func() []steadywatch.Status) error {
	t.Helper()
	for from := time.Now(); time.Since(from) < 2*time.Minute; rig.Must(t, rig.Sleep(t.Context(), time.Second)) {
		if s := status()[0]; !s.Live {
			t.Logf("after %v: %v", time.Since(from).Round(time.Second), s.Err)
			return s.Err
		}
	}
	t.Fatal("still live after two minutes")
	return nil
}

// The simulated server copies these facts, and the engine relies on them.
func TestWhatAVersionReadShowsOfTheWatchCache(t *testing.T) {
	s := newCacheScene(t)
	read := func() string { return testkit.Value(s.readVersion("", "")) }
	rig.Must(t, rig.Sleep(t.Context(), 3*time.Second)) // The server writes ConfigMaps of its own when it starts.

	from := read()
	s.plane.Namespace(t) // moves etcd's revision
	testkit.Equal(t, s.bookmarks(from), nil, "bookmarks of a quiet cache")
	var want []string
	if version := read(); !controlplane.Before("1.31") {
		want = []string{version}
	}
	testkit.Equal(t, s.bookmarks(from), want, "bookmarks after a version read")
	testkit.Equal(t, s.bookmarks(from), want, "bookmarks again, though the cache has not moved")

	release := s.plane.HoldEtcdWatches()
	defer release()
	s.plane.Namespace(t)
	began := time.Now()
	version := read()
	if took := time.Since(began); took < 3*time.Second && !controlplane.Before("1.31") {
		t.Errorf("a read beside a stuck cache took only %v", took)
	}
	_, err := s.readVersion(version, metav1.ResourceVersionMatchNotOlderThan)
	testkit.Equal(t, apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge), true, fmt.Sprint("NotOlderThan gave ", err))
	release()

	restore := s.backUp()
	version = read()
	restore()
	if !controlplane.Before("1.31") {
		testkit.Equal(t, read(), version, "the version after a restore, which comes from the cache")
	}
	_, err = s.readVersion(version, metav1.ResourceVersionMatchExact)
	if t.Logf("Exact: %v", err); !apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) {
		testkit.Mentions(t, err, "future revision")
	}
}

func TestAStuckWatchCacheIsReported(t *testing.T) {
	if controlplane.Before("1.31") {
		t.Skip("only an audit finds a stuck cache before 1.31")
	}
	s := newCacheScene(t)
	f := rig.Follow(t, s.plane.Config(), rig.Options[corev1.ConfigMap](s.target))
	f.AwaitLive(t)
	rig.Must(t, rig.Sleep(t.Context(), 5*time.Second))
	release := s.plane.HoldEtcdWatches()
	defer release()
	rig.Must(t, s.writer.Create(t.Context(), "unseen", nil))
	testkit.Mentions(t, awaitReport(t, f.Status), "cache")

	release()
	rig.CatchUp(t, f, s.writer, 1)
	f.AwaitLive(t)
}

func TestARestoreUnderARunningServerIsReported(t *testing.T) {
	s := newCacheScene(t)
	restore := s.backUp()
	f := rig.Follow(t, s.plane.Config(), rig.Options[corev1.ConfigMap](s.target))
	f.AwaitLive(t)
	restore()
	rig.Must(t, s.writer.Create(t.Context(), "after", nil))
	if err := awaitReport(t, f.Status); err == nil {
		t.Error("no cause is given")
	}
	for range 50 {
		if rig.Must(t, rig.Sleep(t.Context(), time.Second)); f.Status()[0].Live {
			t.Fatal("live again, though the server's watches still get no change")
		}
	}

	rig.Must(t, s.plane.RestartAPIServer(t.Context()))
	f.AwaitLive(t)
	rig.Await(t, func() error {
		if objects := f.Status()[0].Objects; objects != 2 {
			return fmt.Errorf("%d objects, but etcd has 2", objects)
		}
		return nil
	})
}
