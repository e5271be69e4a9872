package library_test

import (
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/test/rig"
)

// An informed is a stock informer of ConfigMaps, behind a Healer with no memory for bodies.
type informed struct {
	cache.SharedIndexInformer
	name   string
	healer *steadywatch.Healer
}

var informers = map[string]func(*rest.Config, *collection) cache.SharedIndexInformer{
	"typed": func(config *rest.Config, s *collection) cache.SharedIndexInformer {
		config.ContentType = runtime.ContentTypeProtobuf
		return coreinformers.NewConfigMapInformer(kubernetes.NewForConfigOrDie(config), s.Namespace, 0, nil)
	},
	"dynamic": func(config *rest.Config, s *collection) cache.SharedIndexInformer {
		return dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(config), s.Kind.Resource, s.Namespace, 0, nil, nil).Informer()
	},
	"metadata": func(config *rest.Config, s *collection) cache.SharedIndexInformer {
		return metadatainformer.NewFilteredMetadataInformer(metadata.NewForConfigOrDie(config), s.Kind.Resource, s.Namespace, 0, nil, nil).Informer()
	},
}

// inform starts each kind of informer, with streaming lists and without.
func inform(t *testing.T, path *rig.Proxy, s *collection) (all []informed) {
	t.Helper()
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for _, streaming := range []bool{false, true} {
		featuretesting.SetFeatureDuringTest(t, features.WatchListClient, streaming)
		for name, informer := range informers {
			healer, err := steadywatch.NewHealer(path.Config(), steadywatch.HealOptions{
				AuditEvery: 2 * time.Second, MaxSilence: 6 * time.Second, Logger: slog.New(slog.DiscardHandler),
			})
			rig.Must(t, err)
			t.Cleanup(func() { rig.Must(t, healer.Close()) })
			in := informed{informer(healer.Config(), s), fmt.Sprint(name, ", streaming: ", streaming), healer}
			running.Go(func() { in.RunWithContext(t.Context()) })
			all = append(all, in)
		}
		wantContents(t, s, all, func(steadywatch.Stats) bool { return true })
	}
	return all
}

// wantContents waits until the informers have what the server has, and their Healers say so.
func wantContents(t *testing.T, s *collection, all []informed, counted func(steadywatch.Stats) bool) {
	t.Helper()
	list, err := plane.Dynamic.Resource(s.Kind.Resource).Namespace(s.Namespace).List(t.Context(), metav1.ListOptions{})
	rig.Must(t, err)
	want := map[string]string{}
	for _, o := range list.Items {
		want[o.GetName()] = o.GetResourceVersion()
	}
	for _, in := range all {
		rig.Await(t, func() error {
			got := map[string]string{}
			for _, o := range in.GetStore().List() {
				got[o.(metav1.Object).GetName()] = o.(metav1.Object).GetResourceVersion()
			}
			status, stats := in.healer.Status(), in.healer.Stats()
			if !maps.Equal(got, want) || len(status) != 1 || status[0].Objects != len(want) || !counted(stats[0]) {
				return fmt.Errorf("%s: got %v, want %v; %+v; %+v", in.name, got, want, status, stats)
			}
			return nil
		})
	}
}

func TestStockInformersGetLostEventsAndFollowARestore(t *testing.T) {
	path, s := rig.NewProxy(t, plane.Config(), faults.Options{}), configMaps(t)
	s.put("changed", "gone", "still")
	backup, err := plane.Snapshot(t.Context())
	rig.Must(t, err)
	for range 100 { // So that the server's own writes do not catch up.
		s.put("changed")
	}
	all := inform(t, path, s)
	wantContents(t, s, all, func(s steadywatch.Stats) bool { return s.Audits > 0 && s.AuditRepairs == 0 })

	t.Log("a lost event")
	lost := path.Inject(faults.DropEvents(), faults.Watches(), faults.Matching(func(r faults.Request) bool { return !r.Query.Has("sendInitialEvents") }))
	s.remove("gone")
	wantContents(t, s, all, func(s steadywatch.Stats) bool { return s.AuditRepairs == 1 && s.Rollbacks == 0 })
	lost.Lift()

	t.Log("a restore")
	rig.Must(t, plane.Restore(t.Context(), backup, 0))
	wantContents(t, s, all, func(s steadywatch.Stats) bool { return s.Rollbacks == 1 })
}
