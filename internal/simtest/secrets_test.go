package simtest_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/filestore"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

type secretOptions = steadywatch.Options[corev1.Secret]

var secrets = simapi.Resource{Version: "v1", Plural: "secrets", Kind: "Secret"}

// putSecret gives a Secret the password "hunter" and a suffix, in its data and in
// two annotations.
func (c *cluster) putSecret(key, suffix string) {
	c.Put(secrets, key, inTeam, fmt.Sprintf(`{"data":{"password":%q},"metadata":{"annotations":{%q:%[3]q,"copy":%[3]q}}}`,
		base64.StdEncoding.EncodeToString([]byte("hunter"+suffix)), corev1.LastAppliedConfigAnnotation, "hunter"+suffix))
}

func hasPassword(b []byte) bool {
	return bytes.Contains(b, []byte("hunter")) || bytes.Contains(b, []byte("aHVudGVy"))
}

func passwordOf(s *corev1.Secret) any { return string(s.Data["password"]) }

// metaOf reads an object of any type, or nil.
func metaOf[T any](object *T) metav1.ObjectMeta {
	var m metav1.PartialObjectMetadata
	body, _ := json.Marshal(object)
	_ = json.Unmarshal(body, &m) // What fails is empty.
	return m.ObjectMeta
}

func copyIn[T any](object *T) string { return metaOf(object).Annotations["copy"] }

// describeEvents gives each event as "TYPE NAME OLD>NEW", by the annotation.
func describeEvents[T any](f *follower[T]) (lines []string) {
	for _, e := range f.Events.All() {
		old := "?"
		if e.Old != nil {
			old = copyIn(e.Old)
		}
		lines = append(lines, fmt.Sprintf("%s %s %s>%s", e.Type, e.Name, old, copyIn(e.Object)))
	}
	return lines
}

func TestNothingThatIsSavedDependsOnASecretsValues(t *testing.T) {
	t.Run("protobuf", savesTheSameForAnyValues[corev1.Secret])
	t.Run("unstructured", savesTheSameForAnyValues[unstructured.Unstructured])
	t.Run("raw", savesTheSameForAnyValues[json.RawMessage])
	t.Run("metadata", savesTheSameForAnyValues[metav1.PartialObjectMetadata])
}

// Equal commits rule out every copy, encoding and hash.
func savesTheSameForAnyValues[T any](t *testing.T) {
	t.Helper()
	whole := func(object *T) any { return object }
	for spelling, opts := range map[string]steadywatch.Options[T]{
		"secrets":     {},
		"Secret":      {KeepObjects: true},
		"secrets.v1.": {OnChange: whole},
		"secret.v1":   {OnChange: whole, KeepObjects: true},
	} {
		var commits [2][]map[string][]byte
		for i, suffix := range []string{"2", "-and-longer"} {
			simulate(t, func(_ tb, c *cluster) {
				c.moveTo("one")
				c.Install(secrets)
				store := newStore()
				opts.Resources = []string{spelling}
				opts.Store = observedStore{store, func() { commits[i] = append(commits[i], store.clone().values) }}
				c.putSecret("shop/a", suffix)
				for run := range 3 {
					f := follow(c, opts)
					pass(time.Second)
					c.putSecret(fmt.Sprint("shop/", run), suffix)
					pass(time.Second)
					_ = f.Stop()
					if c.putSecret("shop/a", fmt.Sprint(suffix, run)); run == 1 {
						c.Compact()
					}
				}
			})
		}
		// The records are compared, and not when each was committed.
		var seen [2]map[string]bool
		for i, all := range commits {
			seen[i] = map[string]bool{}
			for _, values := range all {
				for key, value := range values {
					if testkit.Equal(t, hasPassword(value), false, key+" has a password"); strings.HasPrefix(key, "object/") {
						seen[i][key+string(value)] = true
					}
				}
			}
		}
		testkit.Equal(t, len(seen[0]), 6, "count of records")
		testkit.Equal(t, seen[0], seen[1], spelling)
	}
}

// eachPast gives the test a way to lose history: none, that of etcd but not that of
// the watch cache, or all.
func eachPast(t *testing.T, test func(t tb, c *cluster, lose func(), lost string)) {
	t.Helper()
	for lost, lose := range map[string]func(*cluster){
		"nothing": func(*cluster) {},
		"lists": func(c *cluster) {
			c.refuse(func(r simapi.Request) error {
				if r.Query.Get("resourceVersionMatch") == "Exact" {
					return apierrors.NewResourceExpired("compacted")
				}
				return nil
			})
		},
		"all": func(c *cluster) { c.Compact() },
	} {
		t.Run(lost, func(t *testing.T) {
			eachWayToList(t, func(t tb, c *cluster) { test(t, c, func() { lose(c) }, lost) })
		})
	}
}

func TestSecretsAreReadAgainOnResume(t *testing.T) {
	t.Run("protobuf", readsSecretsAgain[corev1.Secret])
	t.Run("unstructured", readsSecretsAgain[unstructured.Unstructured])
	t.Run("raw", readsSecretsAgain[json.RawMessage])
	t.Run("metadata", readsSecretsAgain[metav1.PartialObjectMetadata])
}

func readsSecretsAgain[T any](t *testing.T) {
	t.Helper()
	eachPast(t, func(t tb, c *cluster, lose func(), lost string) {
		opts := steadywatch.Options[T]{Resources: []string{"secrets"}, Store: newStore(), KeepObjects: true, SkipExisting: true}
		c.Install(secrets)
		for _, key := range []string{"shop/gone", "shop/rotated", "shop/still"} {
			c.putSecret(key, "1")
		}
		runOnce(c, opts)
		c.putSecret("shop/rotated", "2")
		c.putSecret("shop/rotated", "3")
		c.Delete(secrets, "shop/gone")
		lose()

		f := follow(c, opts)
		pass(recovery)
		testkit.Equal(t, describeEvents(f), map[string][]string{
			"nothing": {"MODIFIED rotated hunter1>hunter2", "MODIFIED rotated hunter2>hunter3", "DELETED gone hunter1>hunter1"},
			"lists":   {"MODIFIED rotated ?>hunter2", "MODIFIED rotated hunter2>hunter3", "DELETED gone ?>hunter1"},
			"all":     {"MODIFIED rotated ?>hunter3", "DELETED gone ?>"},
		}[lost], "events")

		testkit.Equal(t, metaOf(f.last().Object).Labels, map[string]string{"team": "a"}, "labels of the deleted")
		still, _ := f.Get("shop", "still")
		testkit.Equal(t, copyIn(still), "hunter1", "Get")
		testkit.Equal(t, len(f.List()), 2, "List")
		c.putSecret("shop/still", "2")
		testkit.Equal(t, copyIn(f.last().Old), "hunter1", "Old")
		testkit.Equal(t, tail(f.Warnings()), tail(f.Log.Lines(logGap)), "warnings")
		testkit.Equal(t, len(f.Warnings()) > 0, lost == "all", "a gap is logged")
	})
}

func TestConditionsOverSecretsHoldAcrossRestarts(t *testing.T) {
	eachPast(t, func(_ tb, c *cluster, lose func(), lost string) {
		onChange := secretOptions{Resources: []string{"secrets"}, Store: newStore(), OnChange: passwordOf, SkipExisting: true}
		when := secretOptions{Resources: []string{"secrets"}, Store: newStore(), SkipExisting: true}
		when.When = func(s *corev1.Secret) bool { return passwordOf(s) != "hunter1" }
		c.Install(secrets)
		c.putSecret("shop/rotated", "1")
		c.putSecret("shop/still", "2")
		c.putSecret("shop/touched", "2")
		runOnce(c, onChange)
		runOnce(c, when)
		c.putSecret("shop/rotated", "2")
		c.Put(secrets, "shop/touched")
		lose()

		origin := map[string]string{"all": " inferred"}[lost]
		want := []string{"MODIFIED shop/rotated" + origin}
		runOnce(c, when, want...)
		if lost != "nothing" { // Nothing can tell what the value was before.
			want = append(want, "MODIFIED shop/touched"+origin)
		}
		f := follow(c, onChange)
		pass(recovery)
		c.Put(secrets, "shop/still")
		c.Put(secrets, "shop/touched")
		f.expect(want...)
	})
}

func TestAnEditedConditionLosesNoEventThatAWatchCanBring(t *testing.T) {
	eachPast(t, func(_ tb, c *cluster, lose func(), lost string) {
		opts := podOptions{Store: newStore(), When: runsOn("north"), FilterVersion: "north", SkipExisting: true}
		c.Put(simapi.Pods, "shop/moves", onNode("north"))
		runOnce(c, opts)
		c.Put(simapi.Pods, "shop/moves", onNode("south"))
		c.Put(simapi.Pods, "shop/brief", onNode("south"))
		c.Delete(simapi.Pods, "shop/brief")
		lose()
		opts.When, opts.FilterVersion = runsOn("south"), "south"
		if lost == "all" {
			runOnce(c, opts, "MODIFIED shop/moves inferred")
		} else {
			runOnce(c, opts, "MODIFIED shop/moves", "ADDED shop/brief")
		}
	})
}

func TestARestoreWhileStoppedReportsOnlyTheSecretsThatDiffer(t *testing.T) {
	for name, opts := range map[string]secretOptions{"plain": {}, "kept": {KeepObjects: true}, "on change": {OnChange: passwordOf}} {
		simulateAs(t, name, func(_ tb, c *cluster) {
			opts.Resources, opts.Store, opts.SkipExisting = []string{"secrets"}, newStore(), true
			// A real server notes the time of each write.
			write := func(password, at string) {
				c.Put(secrets, "shop/reused", fmt.Sprintf(`{"data":{"password":%q},"metadata":{"managedFields":[{"time":%q}]}}`, password, at))
			}
			c.Install(secrets)
			c.putSecret("shop/still", "1")
			write("b25l", "2000-01-01T00:00:01Z")
			backup := c.Snapshot()
			write("dHdv", "2000-01-01T00:00:02Z")
			c.put("shop/a", "shop/b")
			runOnce(c, opts)
			c.Restore(backup)
			write("c2l4", "2000-01-01T00:00:03Z")
			runOnce(c, opts, "MODIFIED shop/reused inferred")
		})
	}
}

func TestErrorsQuoteNoValueOfASecret(t *testing.T) {
	type undecodable struct {
		Data struct {
			Password time.Time `json:"password"`
		} `json:"data"`
	}
	simulate(t, func(t tb, c *cluster) {
		c.Install(secrets)
		c.putSecret("shop/a", "2")
		err := follow(c, steadywatch.Options[undecodable]{Resources: []string{"secrets"}}).last().Err
		testkit.Mentions(t, err, "shop/a")
		f := follow(c, secretOptions{Resources: []string{"secrets"}, OnChange: func(s *corev1.Secret) any {
			return unencodable(s.Data["password"])
		}})
		testkit.Equal(t, len(f.Warnings()), 1, "warnings")
		testkit.Equal(t, hasPassword(fmt.Append(nil, err, f.Log.Lines())), false, "a value is quoted")
	})
}

type unencodable string

func (u unencodable) MarshalJSON() ([]byte, error) { return nil, errors.New(string(u)) }

// sampleOfSecrets makes the writes that testdata/state-1-secrets.db.gz has seen.
// The release that saved it kept Secrets' values. It followed each namespace in
// another way, and "shop" with sampleOptions.
func sampleOfSecrets(c *cluster) {
	c.moveTo("sample")
	c.Install(secrets)
	c.Put(simapi.Pods, "shop/web", onNode("north"))
	for _, key := range []string{"cafe/plain", "bank/json", "mall/metadata", "shop/gone", "shop/rotated", "shop/still", "shop/touched"} {
		c.putSecret(key, "1")
	}
}

var sampleOptions = secretOptions{Resources: []string{"secrets"}, Namespaces: []string{"shop"}, KeepObjects: true, OnChange: passwordOf}

// A crashingStore fails for ever after so many calls that write.
type crashingStore struct {
	*filestore.Store
	calls *int
}

func (s crashingStore) write(do func() error) error {
	if *s.calls--; *s.calls < 0 {
		return steadywatch.ErrSuperseded
	}
	return do()
}

func (s crashingStore) Commit(ctx context.Context, puts map[string][]byte, deletes []string) error {
	return s.write(func() error { return s.Store.Commit(ctx, puts, deletes) })
}

func (s crashingStore) Wipe(ctx context.Context) error {
	return s.write(func() error { return s.Store.Wipe(ctx) })
}

func TestOldStateResumesAndIsRidOfSecretsValues(t *testing.T) {
	for crashAfter := range 4 { // nothing, the new records, the wipe, the note of it
		for _, history := range []bool{true, false} {
			t.Run(fmt.Sprint("crash after ", crashAfter, ", history ", history), func(t *testing.T) {
				t.Parallel()
				migrateSample(t, crashAfter, history)
			})
		}
	}
}

func migrateSample(t *testing.T, crashAfter int, history bool) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "state.db")
	unpack(t, "../../testdata/state-1-secrets.db.gz", path)
	store, err := filestore.Open(filepath.Dir(path))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { holds(t, store.Close()) }()

	traces := [][]byte{[]byte("hunter"), []byte("aHVudGVy"), binary.LittleEndian.AppendUint64(nil, xxhash.Sum64String(`"hunter1"`))}
	holds(t, store.Scan(t.Context(), "object/secrets/", func(_ string, record []byte) error {
		traces = append(traces, bytes.Clone(record[:4])) // the digest
		return nil
	}))
	found := func() (n int) {
		file, err := os.ReadFile(path)
		holds(t, err)
		for _, trace := range traces {
			n += min(bytes.Count(file, trace), 1)
		}
		return n
	}
	testkit.Equal(t, found(), 10, "traces before")

	simulate(t, func(t tb, c *cluster) {
		sampleOfSecrets(c)
		pods := podOptions{Store: crashingStore{store, new(crashAfter)}, KeepObjects: true}
		runFor := func() *follower[corev1.Pod] {
			f := start(c, pods, nil)
			pass(recovery)
			_ = f.Stop()
			return f
		}
		runFor().expect()
		pods.Store = store
		c.put("shop/web")
		testkit.Equal(t, nodeOf(runFor().last().Old), "north", "the old body of a Pod")
		testkit.Equal(t, found(), 0, "traces after")

		c.putSecret("shop/rotated", "2")
		c.Put(secrets, "shop/touched")
		c.Delete(secrets, "shop/gone")
		want := []string{"MODIFIED rotated hunter1>hunter2", "DELETED gone hunter1>hunter1"}
		if !history {
			c.Compact()
			want = []string{"MODIFIED rotated ?>hunter2", "MODIFIED touched ?>hunter1", "DELETED gone ?>"}
		}
		opts := sampleOptions
		opts.Store = store
		f := follow(c, opts)
		pass(recovery)
		c.Put(secrets, "shop/still")
		pass(time.Second)
		_ = f.Stop()
		testkit.Equal(t, describeEvents(f), want, "events")
		testkit.Equal(t, f.last().Object.Labels["team"], "a", "labels of the deleted")
		runOnce(c, objectOptions{Store: store, Resources: []string{"secrets"}, Namespaces: []string{"bank", "mall", "cafe"}})
		testkit.Equal(t, found(), 0, "traces at the end")
	})
}

type wipedStore struct {
	*memoryStore
	wipes *int
}

func (s wipedStore) Wipe(context.Context) error {
	if *s.wipes++; *s.wipes == 1 {
		return errors.New("not now")
	}
	return nil
}

func TestAStoreIsWipedOnlyAfterAReleaseThatSavedValues(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Install(secrets)
		store, wipes := newStore(), 0
		opts := objectOptions{Store: wipedStore{store, &wipes}, Resources: []string{"secrets"}}
		twice := func(what string, want int) {
			t.Helper()
			runOnce(c, opts)
			runOnce(c, opts)
			testkit.Equal(t, wipes, want, "wipes "+what)
		}
		twice("of new state", 0)

		const key = "stream/secrets/"
		store.values[key] = bytes.Replace(store.values[key], []byte(" without values"), nil, 1)
		twice("after a downgrade, of which the first fails", 2)

		// All the namespaces of a selector have left, and their streams with them.
		store.values = map[string][]byte{"meta": store.values["meta"], "selector/secrets": []byte("{}")}
		twice("with no stream left", 3)
	})
}
