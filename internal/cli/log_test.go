package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/internal/cli/console"
)

func TestNoLogPassesControlCharactersOn(t *testing.T) {
	const text = "\x1b[2J \u009b2J \x9b2J \x7f \u202e"
	for _, format := range []string{"text", "json"} {
		f, err := os.Create(filepath.Join(t.TempDir(), "log"))
		if err != nil {
			t.Fatal(err)
		}
		defer f.Close()
		a := &app{console: console.New(f, f), logging: logFlags{format: format}}
		if err := a.startLog(); err != nil {
			t.Fatal(err)
		}
		a.log.Warn(text, "name", text)
		got, _ := os.ReadFile(f.Name())
		if line := strings.TrimSuffix(string(got), "\n"); strings.Count(line, `\u009b2J`) != 2 || strings.ContainsFunc(line, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Errorf("%s: %q", format, got)
		}
	}
}
