package memory

import (
	"slices"
	"testing"
)

func TestOnlyUnchangedPagesOfFilesAreReleased(t *testing.T) {
	entry := func(header, anonymous, swap string) string {
		return header + "\nRss:   64 kB\nAnonymous:   " + anonymous + " kB\nSwap:   " + swap + " kB\nVmFlags: rd mr mw me sd\n"
	}
	smaps := entry("1000-2000 r-xp 00000000 fe:00 12   /a name with spaces", "0", "0") +
		entry("2000-3000 r--p 00001000 fe:00 12   /relocated", "4", "0") +
		entry("3000-4000 r--p 00002000 fe:00 12   /relocated, and swapped out", "0", "4") +
		entry("4000-5000 rw-p 00003000 fe:00 12   /data", "0", "0") +
		entry("5000-6000 r-xp 00000000 00:00 0   [vdso]", "0", "0") +
		entry("6000-7000 r--p 00000000 00:00 0", "0", "0") +
		entry("7000-8000 r--p 00004000 fe:00 12   /constants (deleted)", "0", "0")
	if got, want := unchangedFiles(smaps), []mapping{{0x1000, 0x2000}, {0x7000, 0x8000}}; !slices.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
}
