package simtest_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// oddNames are such as the server takes for an Event or a Role.
var oddNames = []string{strings.Repeat("x", 800), strings.Repeat("y", 66_000), strings.Repeat("é", 1<<19), "nul\x00\n\x1b", "a b,c=d\\"}

// databaseStore takes only the keys that an indexed column of text would.
type databaseStore struct{ *memoryStore }

func (s databaseStore) Commit(ctx context.Context, puts map[string][]byte, deletes []string) error {
	keys := append([]string(nil), deletes...)
	for key := range puts {
		keys = append(keys, key)
	}
	for _, key := range keys {
		if len(key) > 700 || !utf8.ValidString(key) || strings.Contains(key, "\x00") {
			return steadywatch.Abort(fmt.Errorf("refused the key %.50q", key))
		}
	}
	return s.memoryStore.Commit(ctx, puts, deletes)
}

// identities returns the types of the events, and which of oddNames they are for.
func identities[T any](f *follower[T]) (lines []string) {
	pass(recovery)
	for _, e := range f.Events.All() {
		line := fmt.Sprintf("%s %.20s", e.Type, e.Name)
		for i, name := range oddNames {
			if e.Name == name {
				line = fmt.Sprint(e.Type, " ", i)
			}
		}
		lines = append(lines, line)
	}
	return lines
}

func TestAnyNameIsDeliveredAndSavedInAnyStore(t *testing.T) {
	eachWayToList(t, func(t tb, c *cluster) {
		store := databaseStore{newStore()}
		opts := podOptions{Store: store, KeepObjects: true, Namespaces: []string{"shop", "bank"}}
		c.put("shop/" + oddNames[0])
		first := follow(c, opts)
		for _, name := range oddNames[1:] {
			c.put("shop/" + name)
		}
		testkit.Equal(t, identities(first), []string{"ADDED 0", "ADDED 1", "ADDED 2", "ADDED 3", "ADDED 4"}, "the first run")
		_ = first.Stop()

		c.gap(func() {
			c.put("shop/" + oddNames[1])
			c.Delete(simapi.Pods, "shop/"+oddNames[2])
			c.Delete(simapi.Pods, "shop/"+oddNames[3])
		})
		second := follow(c, opts)
		testkit.Equal(t, identities(second), []string{"MODIFIED 1", "DELETED 3", "DELETED 2"}, "the second run")
		_, found := second.Get("shop", oddNames[1])
		testkit.Equal(t, found, true, "found")
		_ = second.Stop()

		testkit.Equal(t, identities(follow(c, opts)), nil, "the third run")
	})
}

// Format 1 began without aliases.
func TestALongKeyThatWasSavedAsItIsResumes(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		store, key := newStore(), "shop/"+oddNames[0]
		c.put(key)
		_ = follow(c, podOptions{Store: store}).Stop()
		aliases := 0
		for alias, value := range store.clone().values {
			if _, record, ok := strings.Cut(string(value), key); ok {
				holds(t, store.Commit(t.Context(), map[string][]byte{"object/pods/" + key: []byte(record)}, []string{alias}))
				aliases++
			}
		}
		testkit.Equal(t, aliases, 1, "aliases")

		for _, step := range []struct {
			write func()
			want  []string
		}{
			{func() {}, nil},
			{func() { c.put(key) }, []string{"MODIFIED 0"}},
			{func() { c.Delete(simapi.Pods, key) }, []string{"DELETED 0"}},
			{func() {}, nil},
		} {
			step.write()
			f := follow(c, podOptions{Store: store})
			testkit.Equal(t, identities(f), step.want, "events")
			_ = f.Stop()
		}
		testkit.Equal(t, len(store.values), 2, "keys left")
	})
}

func TestAnErrorCutsALongName(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Put(simapi.Pods, "shop/"+oddNames[1], onNode("north"))
		type undecodable struct {
			Spec bool `json:"spec"`
		}
		f := start(c, steadywatch.Options[undecodable]{}, func(_ context.Context, e steadywatch.Event[undecodable]) error { return e.Err })
		pass(time.Minute)
		testkit.Mentions(t, f.status().Err, "pods/shop/yyyy", "(66010 bytes)")
		for _, text := range append(f.Log.Lines(), f.status().Err.Error()) {
			if len(text) > 2000 {
				t.Errorf("%d bytes: %.200s", len(text), text)
			}
		}
	})
}

// A continue token holds the last name of its page, and a URL has a limit.
func TestAPageNeverEndsAtALongName(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Set(func(b *simapi.Behavior) { b.NoStreamingLists = true })
		for i := range 1600 {
			name := fmt.Sprintf("shop/%04d", i)
			if i == 499 || i == 1499 {
				name += oddNames[1]
			}
			c.put(name)
		}
		pages := 0
		c.refuse(func(r simapi.Request) error {
			if len(r.Query.Get("continue")) > 8<<10 {
				return apierrors.NewBadRequest("the URL is too long")
			}
			if r.Query.Get("limit") != "" {
				if pages++; pages == 2 {
					go c.Delete(simapi.Pods, "shop/0000") // The first page had it.
					time.Sleep(time.Millisecond)
				}
			}
			return nil
		})
		f := start(c, podOptions{}, nil)
		f.settles(10*time.Second, check.NetDifference)
		testkit.Equal(t, pages, 4, "pages")
	})
}

func TestNamesThatAreNotUTF8StayApart(t *testing.T) {
	simulateAs(t, "protobuf", namesStayApart[corev1.Pod])
	simulateAs(t, "json", namesStayApart[unstructured.Unstructured])
}

func namesStayApart[T any](t tb, c *cluster) {
	opts := steadywatch.Options[T]{Store: databaseStore{newStore()}, AuditEvery: time.Minute}
	c.put("shop/a\xff", "shop/a\xfe")
	first := follow(c, opts)
	c.put("shop/a\xff", "shop/a\xfe")
	pass(5 * time.Minute)
	testkit.Equal(t, identities(first), []string{"ADDED a\ufffd", "ADDED a\ufffd", "MODIFIED a\ufffd", "MODIFIED a\ufffd"}, "events")
	testkit.Equal(t, first.stats().Relists, 0, "relists")
	_ = first.Stop()

	c.gap(func() { c.Delete(simapi.Pods, "shop/a\xff") })
	second := follow(c, opts)
	testkit.Equal(t, identities(second), []string{"DELETED a\ufffd"}, "events after a gap")
	testkit.Equal(t, second.last().UID, first.Events.All()[1].UID, "UID")
}
