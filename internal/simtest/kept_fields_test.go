package simtest_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/filestore"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

const (
	password     = "hunter2"
	withPassword = `{"spec":{"containers":[{"name":"app","env":[{"name":"DB_PASSWORD","value":"` + password + `"}]}]}}`
)

type withEnv struct {
	Spec struct {
		Containers []struct {
			Env []struct {
				Value string `json:"value"`
			} `json:"env"`
		} `json:"containers"`
	} `json:"spec"`
}

// onFile gives a test a file store, and tells whether any byte of the file has the password.
func onFile(t *testing.T, test func(t tb, c *cluster, store steadywatch.Store, leaks func() bool)) {
	t.Helper()
	dir := t.TempDir()
	store := testkit.Value(filestore.Open(dir))
	defer func() { holds(t, store.Close()) }()
	simulate(t, func(t tb, c *cluster) {
		test(t, c, store, func() bool {
			return bytes.Contains(testkit.Value(os.ReadFile(filepath.Join(dir, "state.db"))), []byte(password))
		})
	})
}

func TestOnlyTheFieldsOfTAreSavedAsTChanges(t *testing.T) {
	onFile(t, func(t tb, c *cluster, store steadywatch.Store, leaks func() bool) {
		c.Put(simapi.Pods, "shop/a", onNode("north"), withPassword)
		small := byNode(placedOptions{Store: store})
		runOnce(c, small, "ADDED shop/a initial")
		testkit.Equal(t, leaks(), false, "the file has what T has no field for")

		f := runOnce(c, steadywatch.Options[withEnv]{Store: store, KeepObjects: true})
		testkit.Equal(t, testkit.Value(f.Lister().Get("shop", "a")).Spec.Containers[0].Env[0].Value, password, "a new field")
		testkit.Equal(t, leaks(), true, "the file has the new field")

		reads(t, answer(runOnce(c, small).Lister().ByIndex("node", "north")), "a@north")
		testkit.Equal(t, leaks(), false, "the file still has the old field")
	})
}

// An earlier release saved whole bodies for every T, as is still done for raw JSON.
func TestWholeSavedBodiesServeASmallStruct(t *testing.T) {
	onFile(t, func(t tb, c *cluster, store steadywatch.Store, leaks func() bool) {
		c.Put(simapi.Pods, "shop/a", onNode("north"), withPassword)
		c.Put(simapi.Pods, "shop/b", onNode("north"), withPassword)
		saveOnce(c, steadywatch.Options[json.RawMessage]{Store: store, KeepObjects: true})
		c.Put(simapi.Pods, "shop/b", onNode("south"))
		c.Compact()
		testkit.Equal(t, leaks(), true, "the file has the password at first")

		c.refuseAll()
		runOnce(c, byNode(placedOptions{Store: store}))
		testkit.Equal(t, leaks(), false, "the file still has the password")
		f := start(c, byNode(placedOptions{Store: store}), nil)
		pass(time.Second)
		reads(t, answer(f.Lister().ByIndex("node", "north")), "a@north", "b@north")
		c.refuse(nil)
		pass(recovery)
		f.expect("MODIFIED shop/b inferred")
		reads(t, one(f.last().Old, nil), "b@north")
	})
}

func TestBodiesThatAreNoLongerKeptLeaveTheFile(t *testing.T) {
	for name, run := range map[string]func(*cluster, steadywatch.Store){
		"fewer namespaces": func(c *cluster, s steadywatch.Store) {
			saveOnce(c, byNode(placedOptions{Store: s, Namespaces: []string{"shop"}}))
		},
		"metadata only": func(c *cluster, s steadywatch.Store) {
			saveOnce(c, steadywatch.Options[metav1.PartialObjectMetadata]{Store: s, KeepObjects: true})
		},
		"nothing kept": func(c *cluster, s steadywatch.Store) { saveOnce(c, placedOptions{Store: s}) },
	} {
		t.Run(name, func(t *testing.T) {
			onFile(t, func(t tb, c *cluster, store steadywatch.Store, leaks func() bool) {
				for i := range 50 {
					c.Put(simapi.Pods, fmt.Sprint("bank/", i), withPassword)
				}
				saveOnce(c, steadywatch.Options[json.RawMessage]{Store: store, KeepObjects: true})
				run(c, store)
				testkit.Equal(t, leaks(), false, "the file still has the password")
			})
		})
	}
}

func TestAnIndexSeesOnlyWhatARestartWould(t *testing.T) {
	type zoned struct {
		placed
		Zone string `json:"-"`
	}
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a")
		f := follow(c, steadywatch.Options[zoned]{
			KeepObjects: true, Transform: func(p *zoned) { p.Zone = "north" },
			Indexes: map[string]func(*zoned) []string{"zone": func(p *zoned) []string { return []string{p.Zone} }},
		})
		testkit.Equal(t, len(testkit.Value(f.Lister().ByIndex("zone", ""))), 1, "objects with no zone")
	})
}

func TestWhatTransformCannotTakeIsNotSaved(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Install(simapi.Widgets)
		c.Put(simapi.Widgets, "shop/a", `{"spec":{"containers":[{"env":[{"value":"`+password+`"},{"value":7}]}]}}`)
		store := newStore()
		f := runOnce(c, steadywatch.Options[withEnv]{
			Resources: []string{"widgets"}, Store: store, KeepObjects: true, Transform: func(w *withEnv) { w.Spec.Containers = nil },
		}, "ADDED shop/a initial")
		_, err := f.Lister().Get("shop", "a")
		testkit.Mentions(t, err, "widgets.example.com/shop/a is not decodable")
		testkit.Equal(t, store.contains(password), false, "the password is saved")
	})
}
