package cli

import (
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/internal/cli/console"
)

func TestNoLogPassesControlCharactersOn(t *testing.T) {
	const text = "\x1b[2J \u009b2J \x9b2J \x7f \u202e"
	for _, format := range []string{"text", "json"} {
		var got strings.Builder
		a := &app{console: console.New(nil, &got), logging: logFlags{format: format}}
		if err := a.startLog(); err != nil {
			t.Fatal(err)
		}
		a.log.Warn(text, "name", text)
		if line := strings.TrimSuffix(got.String(), "\n"); strings.Count(line, `\u009b2J`) != 2 || strings.ContainsFunc(line, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Errorf("%s: %q", format, &got)
		}
	}
}
