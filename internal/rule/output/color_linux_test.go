package output

import (
	"os"
	"testing"
)

func TestColorOn(t *testing.T) {
	const terminal = "/dev/ptmx" // opening it makes a new one
	for _, tc := range []struct {
		file, noColor, term string
		want                bool
	}{
		{terminal, "", "xterm", true},
		{terminal, "1", "xterm", false},
		{terminal, "", "dumb", false},
		{os.DevNull, "", "xterm", false},
	} {
		t.Setenv("NO_COLOR", tc.noColor)
		t.Setenv("TERM", tc.term)
		f, err := os.Open(tc.file)
		if err != nil {
			t.Fatal(err)
		}
		if got := ColorOn(f); got != tc.want {
			t.Errorf("%+v: got %v", tc, got)
		}
		f.Close()
	}
}
