package soak

import (
	"errors"
	"net/http"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/test/rig"
)

var leaked struct {
	sync.Mutex
	files  []*os.File
	blocks [][]byte
}

// leak is served by a library subject, and loses a little of something.
func leak(_ http.ResponseWriter, r *http.Request) {
	leaked.Lock()
	defer leaked.Unlock()
	switch r.PathValue("what") {
	case "goroutines":
		go func() { select {} }()
	case "descriptors":
		file, _ := os.Open(os.DevNull) // If it fails, so does the test.
		leaked.files = append(leaked.files, file)
	case "heap":
		leaked.blocks = append(leaked.blocks, make([]byte, 100<<10))
	case "garbage":
		runtime.KeepAlive(make([]byte, 100<<10))
	}
}

func TestAPlantedLeakIsFound(t *testing.T) {
	began := time.Now()
	s := newSubject(t, roles[0], plane.Namespace(t), rig.DefaultMaxSilence)
	rig.Await(t, func() error { return persistent(s.stream(configMaps).samples, span{From: began, To: began}) })
	for _, c := range []struct {
		what string
		want error
	}{{"garbage", nil}, {"goroutines", check.ErrBounded}, {"descriptors", check.ErrBounded}, {"heap", check.ErrBounded}} {
		s.usage = nil
		for range 25 {
			_, err := s.get(t.Context(), "/leak/"+c.what)
			rig.Must(t, errors.Join(err, s.measure(t.Context())))
		}
		if err := flat(s.usage); !errors.Is(err, c.want) {
			t.Errorf("with %s left behind: got %v, want %v, from %v", c.what, err, c.want, s.usage)
		}
	}
}
