package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// outcome is what the tests did with a mutation. Only a test that fails has caught it:
// one that hangs tells nobody what is wrong.
type outcome string

const (
	caught   outcome = "caught"
	survived outcome = "SURVIVED"
	flaky    outcome = "FAILED ONCE ONLY"
	timedOut outcome = "TIMED OUT"
	unbuilt  outcome = "DOES NOT COMPILE"
)

type result struct {
	outcome outcome
	detail  string // the test, or the compiler's words
}

// tester runs the tests of the module at root.
type tester struct {
	root    string
	timeout time.Duration
	skip    string
}

// apply returns the mutated text of the file.
func (m mutation) apply(root string) ([]byte, error) {
	text, err := os.ReadFile(filepath.Join(root, m.file))
	if err != nil {
		return nil, err
	}
	if n := bytes.Count(text, []byte(m.old)); n != 1 {
		return nil, fmt.Errorf("%s has %q %d times, not once", m.file, m.old, n)
	}
	return bytes.Replace(text, []byte(m.old), []byte(m.new), 1), nil
}

// try tests the mutation's packages, with the mutated file laid over the real one.
func (t tester) try(ctx context.Context, m mutation) (result, error) {
	text, err := m.apply(t.root)
	if err != nil {
		return result{}, err
	}
	dir, err := os.MkdirTemp("", "mutate")
	if err != nil {
		return result{}, err
	}
	defer os.RemoveAll(dir)

	mutant, overlay := filepath.Join(dir, "mutant.go"), filepath.Join(dir, "overlay.json")
	replace, err := json.Marshal(map[string]map[string]string{"Replace": {m.file: mutant}})
	if err := errors.Join(err, os.WriteFile(mutant, text, 0o600), os.WriteFile(overlay, replace, 0o600)); err != nil {
		return result{}, err
	}
	if m.likely != "" {
		// Optimizing the package would take longer than running one of its tests.
		if r, err := t.test(ctx, m.packages[len(m.packages)-1:], "-overlay", overlay, "-gcflags=-N -l", "-run", "^"+m.likely+"$"); err != nil || r.outcome != survived {
			return r, err
		}
	}
	return t.test(ctx, m.packages, "-overlay", overlay)
}

// test stops at the first package that does not pass.
func (t tester) test(ctx context.Context, packages []string, flags ...string) (result, error) {
	for _, pkg := range packages {
		r, err := t.goTest(ctx, pkg, flags...)
		if r.outcome == caught {
			// A test that fails now and then has caught nothing.
			test, _, _ := strings.Cut(r.detail, "/")
			if again, err := t.goTest(ctx, pkg, append(flags, "-count=1", "-run", "^"+test+"$")...); again.outcome != caught {
				return result{flaky, r.detail}, err
			}
		}
		if err != nil || r.outcome != survived {
			return r, err
		}
	}
	return result{outcome: survived}, nil
}

func (t tester) goTest(ctx context.Context, pkg string, flags ...string) (result, error) {
	args := append([]string{"test", "-json", "-failfast", "-vet=off", "-timeout", t.timeout.String(), "-skip", t.skip}, flags...)
	cmd := exec.CommandContext(ctx, "go", append(args, pkg)...)
	cmd.Dir = t.root
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err == nil {
		return result{outcome: survived}, nil
	}
	if r, ok := explain(out); ok && ctx.Err() == nil {
		return r, nil
	}
	return result{}, fmt.Errorf("go test %s: %w\n%s%s", pkg, err, stderr.Bytes(), out[max(len(out)-2000, 0):])
}

// explain finds the first thing that went wrong in the output of go test -json.
func explain(out []byte) (_ result, ok bool) {
	var compiler strings.Builder
	for line := range bytes.Lines(out) {
		var e struct{ Action, Test, Output string }
		switch {
		case json.Unmarshal(line, &e) != nil:
		case e.Action == "build-output":
			compiler.WriteString(e.Output)
		case e.Action == "build-fail":
			return result{unbuilt, strings.TrimSpace(compiler.String())}, true
		case strings.HasPrefix(e.Output, "panic: test timed out"):
			return result{timedOut, e.Test}, true
		case e.Test != "" && (e.Action == "fail" || strings.HasPrefix(e.Output, "panic: ")):
			return result{caught, e.Test}, true
		}
	}
	return result{}, false
}
