package memory

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// releasePages unmaps the pages of the executable and its libraries. The kernel maps a page again from
// its cache when it is next used.
func releasePages() {
	smaps, _ := os.ReadFile("/proc/self/smaps") // Without it, the pages stay.
	for _, m := range unchangedFiles(string(smaps)) {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.start, m.end-m.start, unix.MADV_DONTNEED)
	}
}

type mapping struct{ start, end uintptr }

// unchangedFiles returns the mappings of files that are read-only and have no page of their own. A
// dynamic linker writes to some before it makes them read-only, and those changes would be lost.
// https://docs.kernel.org/filesystems/proc.html
func unchangedFiles(smaps string) (all []mapping) {
	var m mapping
	var readOnlyFile bool
	for line := range strings.Lines(smaps) {
		switch f := strings.Fields(line); {
		case len(f) >= 5 && !strings.HasSuffix(f[0], ":"):
			_, err := fmt.Sscanf(f[0], "%x-%x", &m.start, &m.end)
			readOnlyFile = err == nil && strings.HasPrefix(f[1], "r-") && f[4] != "0"
		case len(f) == 3 && (f[0] == "Anonymous:" || f[0] == "Swap:") && f[1] != "0":
			readOnlyFile = false
		case len(f) > 0 && f[0] == "VmFlags:" && readOnlyFile:
			all = append(all, m)
		}
	}
	return all
}
