package sink

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/internal/rule/output"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

// selective accepts the batches that have no "x" in them.
type selective struct{ held, accepted string }

func (p *selective) Deliver(_ context.Context, e *output.Event) error {
	p.held += e.Name
	return nil
}

func (p *selective) Flush(context.Context) error {
	held := p.held
	if p.held = ""; strings.Contains(held, "x") {
		return refusal{errors.New("no")}
	}
	p.accepted += held
	return nil
}

type refusing struct{}

func (refusing) Deliver(context.Context, *output.Event) error { return refusal{errors.New("no")} }

func withDeadLetter(t *testing.T, inner Sink, attempts int) (s Sink, path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "dead")
	s, err := WithDeadLetter(inner, DeadLetterOptions{Path: path, MaxAttempts: attempts, SetAside: func(*output.Event, error) {}})
	testkit.Must(t, err)
	return s, path
}

// letters gives the ID and the error of each line.
func letters(t *testing.T, text string) string {
	t.Helper()
	var all []string
	for line := range strings.Lines(text) {
		var l struct {
			ID         string
			DeadLetter struct{ Error string }
		}
		testkit.Must(t, json.Unmarshal([]byte(line), &l))
		all = append(all, l.ID+":"+l.DeadLetter.Error)
	}
	return strings.Join(all, " ")
}

// block makes path unwritable, even for root.
func block(t *testing.T, path string) (unblock func()) {
	t.Helper()
	testkit.Must(t, errors.Join(os.Remove(path), os.Mkdir(path, 0o700)))
	return func() { testkit.Must(t, os.Remove(path)) }
}

func TestDeadLetterAcknowledgesOnlyWhatIsInTheFile(t *testing.T) {
	s, path := withDeadLetter(t, refusing{}, 2)
	fails(t, s.Deliver(t.Context(), event("a")), "no")
	unblock := block(t, path)
	fails(t, s.Deliver(t.Context(), event("a")), "cannot be set aside")
	unblock()

	testkit.Must(t, os.WriteFile(path, []byte(`{"torn`), 0o644))
	testkit.Must(t, s.Deliver(t.Context(), event("a")))
	fails(t, s.Deliver(t.Context(), event("b")), "no")
	testkit.Equal(t, letters(t, strings.TrimPrefix(testkit.Read(t, path), `{"torn`+"\n")), "id-a:no")
	info, err := os.Stat(path)
	testkit.Must(t, err)
	testkit.Equal(t, info.Mode().Perm() == 0o600, runtime.GOOS != "windows")
}

func TestABadEventDoesNotTakeItsBatchWithIt(t *testing.T) {
	inner := &selective{}
	s, path := withDeadLetter(t, inner, 2)
	round := func() error {
		for name := range strings.FieldsSeq("a b x1 c d e x2") {
			testkit.Must(t, s.Deliver(t.Context(), event(name)))
		}
		return s.(Flusher).Flush(t.Context())
	}
	fails(t, round(), "no")
	testkit.Equal(t, inner.accepted, "")
	unblock := block(t, path)
	fails(t, round(), "cannot be set aside")
	unblock()
	testkit.Must(t, round())
	testkit.Equal(t, inner.accepted, "abcde")
	testkit.Equal(t, letters(t, testkit.Read(t, path)), "id-x1:no id-x2:no")
}
