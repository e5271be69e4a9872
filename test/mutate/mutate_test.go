package main

import (
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestEveryMutationApplies(t *testing.T) {
	named := map[string]bool{}
	for _, m := range mutations {
		if named[m.name] || m.old == m.new || len(m.packages) == 0 {
			t.Errorf("%s: a mutation needs a name of its own, a change and a package", m.name)
		}
		named[m.name] = true
		text, err := m.apply("../..")
		if err == nil {
			_, err = parser.ParseFile(token.NewFileSet(), m.file, text, parser.SkipObjectResolution)
		}
		if err != nil {
			t.Errorf("%s: %v", m.name, err)
		}
	}
}

func TestOutcomes(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"go.mod":      "module toy\n\ngo 1.26\n",
		"toy.go":      "package toy\n\nfunc double(n int) int { return 2 * n }\n",
		"toy_test.go": "package toy\n\nimport \"testing\"\n\nfunc TestDouble(t *testing.T) { if double(2) != 4 { t.Fail() } }\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	toy := func(name, body string) mutation {
		return mutation{name, "toy.go", "return 2 * n", body, []string{"."}, "TestNone"}
	}

	var out strings.Builder
	err := tryAll(t.Context(), &out, tester{root: dir, timeout: time.Minute}, []mutation{
		toy("wrong", "return 3 * n"), toy("square", "return n * n"), toy("typo", "return 2 * m"),
	})
	if err == nil || !strings.HasPrefix(err.Error(), "2 of 3") {
		t.Errorf("got %v, want 2 of 3 missed", err)
	}
	got := strings.Join(strings.Fields(out.String()), " ")
	for _, want := range []string{"wrong caught TestDouble", "square SURVIVED", "typo DOES NOT COMPILE", "undefined: m"} {
		if !strings.Contains(got, want) {
			t.Errorf("the report lacks %q:\n%s", want, &out)
		}
	}
	if r, err := (tester{root: dir, timeout: 100 * time.Millisecond}).try(t.Context(), toy("hang", "select {}")); r.outcome != timedOut {
		t.Errorf("a hang: got %v, %v", r, err)
	}
}
