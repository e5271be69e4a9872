package command_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

var mirrorRounds = flag.Int("mirror-rounds", 6, "how many rounds TestMirrorCampaign plays")

// mirrorFaults each cut the open watches, or spoil the next events.
var mirrorFaults = [][]faults.Fault{
	{faults.Status(http.StatusServiceUnavailable)},
	{faults.Status(http.StatusForbidden)},
	{faults.Throttle(time.Second)},
	{faults.NotFound()},
	{faults.EmptyBody()},
	{faults.NoHeaders()},
	{faults.Refuse()},
	{faults.Reset()},
	{faults.DeadConnection()},
	{faults.FrozenBackend()},
	{faults.CleanClose()},
	{faults.Cut(70_000)},
	{faults.Truncate(70_000)},
	{faults.Stall()},
	{faults.Garbage()},
	{faults.RepeatEvents()},
	{faults.ErrorEvent(http.StatusInternalServerError)},
	{faults.ExpiredEvent()},
	{faults.ExpiredStatus()},
	{faults.Mute()},
	{faults.ExpiredEvent(), faults.NoStreamingLists(), faults.ExpiredContinue()},
}

// A content is one letter, 64 KiB times, so that a part of one or a mix of two shows.
const contentSize = 64 << 10

func TestMirrorCampaign(t *testing.T) {
	t.Parallel()
	seed := rand.Uint64()
	t.Log("seed", seed)
	f, proxy, random := newFolder(t), rig.NewProxy(t, cluster.Config(), faults.Options{}), rand.New(rand.NewPCG(seed, 0))
	kubeconfig := kubeconfigFlag(t, proxy.Config())
	start := func() *rig.Process {
		return command(t, executable, "mirror", "configmaps", kubeconfig, "-n", f.namespace, "-l", "mirror=yes", "--dir", f.dir,
			"--folder-annotation", "folder", "--max-silence", "3s", "--audit-every", "3s").Start()
	}
	ctx, stopReading := context.WithCancel(t.Context())
	var reader sync.WaitGroup
	defer reader.Wait()
	defer stopReading()
	reader.Go(func() { readWholeFiles(ctx, f) })

	p, claims, fired := start(), map[string]keys{}, 0
	for round := range *mirrorRounds {
		var injections []*faults.Injection
		for _, fault := range mirrorFaults[random.IntN(len(mirrorFaults))] {
			injections = append(injections, proxy.Inject(fault, faults.Interrupt()))
		}
		kill := random.IntN(20)
		for edit := range 12 {
			f.editAtRandom(random, claims)
			if edit == kill {
				p.Kill()
			}
		}
		want := keys{}
		for _, name := range slices.Backward(slices.Sorted(maps.Keys(claims))) { // The first name wins.
			maps.Copy(want, claims[name])
		}
		f.damage(random, slices.Sorted(maps.Keys(want)))
		if kill < 12 {
			p = start()
		} else if kill < 14 {
			_ = os.RemoveAll(f.dir) // The mirror may be writing there.
		}
		lasting, cancel := context.WithTimeout(ctx, time.Second)
		if rig.Poll(lasting, func() error {
			if injections[0].Fired() == 0 {
				return errors.New("it has not fired")
			}
			return nil
		}) == nil {
			fired++
		}
		cancel()
		for _, in := range injections {
			in.Lift()
		}
		t.Log("round", round, "kill", kill)
		becomes(t, want, f.files)
	}
	testkit.Equal(t, fired > 0, true, "a fault has fired")
}

// damage changes some of the files that exist. It replaces one whole, since the reader would see an edit in place.
func (f folder) damage(random *rand.Rand, paths []string) {
	if len(paths) == 0 {
		return
	}
	pick := func() string { return filepath.Join(f.dir, paths[random.IntN(len(paths))]) }
	edited := filepath.Join(f.t.TempDir(), "edited")
	rig.Must(f.t, os.WriteFile(edited, []byte(strings.Repeat("z", contentSize)), 0o644))
	_, _, _ = os.Chmod(pick(), 0o666), os.Remove(pick()), os.Rename(edited, pick())
}

// editAtRandom also notes which files an object claims.
func (f folder) editAtRandom(random *rand.Rand, claims map[string]keys) {
	name := fmt.Sprint("object-", random.IntN(6))
	if claims[name] != nil && random.IntN(5) == 0 {
		remove(f.t, f.namespace, name)
		delete(claims, name)
		return
	}
	label, in, data := []string{"yes", "yes", "yes", "no"}[random.IntN(4)], []string{"", "", "x", "x/y"}[random.IntN(4)], keys{}
	claims[name] = keys{}
	for range random.IntN(4) {
		key := fmt.Sprint("key-", random.IntN(5))
		if data[key] = strings.Repeat(string(rune('a'+random.IntN(3))), contentSize); label == "yes" {
			claims[name][path.Join(in, key)] = "644 " + data[key]
		}
	}
	f.put(metav1.ObjectMeta{Name: name, Labels: keys{"mirror": label}, Annotations: keys{"folder": in}}, data)
}

func readWholeFiles(ctx context.Context, f folder) {
	reads := 0
	for range time.Tick(2 * time.Millisecond) {
		for path, file := range f.files() {
			if reads++; len(file) != 4+contentSize || strings.Count(file, file[4:5]) != contentSize {
				f.t.Errorf("a reader saw %s with %d bytes: %.20q", path, len(file), file)
			}
		}
		if ctx.Err() != nil {
			break
		}
	}
	testkit.Equal(f.t, reads > 0, true, "the reader has seen a file")
}
