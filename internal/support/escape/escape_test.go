package escape

import "testing"

func TestControl(t *testing.T) {
	for in, want := range map[string]string{
		`plain "text" \ é 世界`: `plain "text" \ é 世界`,
		"\x1b]0;title\a":      `\x1b]0;title\a`,
		"a\r\nb\tc\x00\x7f":   `a\r\nb\tc\x00\x7f`,
		"\u009b2J\x9b2J":      `\u009b2J\x9b2J`,
		"\u202eexe\u2028":     `\u202eexe\u2028`,
	} {
		if got := Control(in); got != want {
			t.Errorf("Control(%q) = %q, want %q", in, got, want)
		}
	}
}
