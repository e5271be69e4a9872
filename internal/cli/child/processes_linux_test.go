package child

import (
	"fmt"
	"strconv"
	"testing"
)

// A process chooses its own name, and must not look like another's child because of it.
func FuzzStat(f *testing.F) {
	f.Add("sleep", uint16(1), uint16(2), uint64(3), false)
	f.Add("a) Z 9 9 (b\n", uint16(1), uint16(2), uint64(3), false)
	f.Add(")", uint16(1), uint16(2), uint64(3), true)
	f.Fuzz(func(t *testing.T, name string, parent, group uint16, startTime uint64, zombie bool) {
		parseStat(7, []byte(name)) // It must not panic on anything.

		state := "S"
		if zombie {
			state = "Z"
		}
		stat := fmt.Appendf(nil, "7 (%s) %s %d %d 5 0 -1 4194304 90 0 0 0 0 0 0 0 20 0 1 0 %d 8192 224\n", name, state, parent, group, startTime)
		want := processInfo{identity: identity{7, strconv.FormatUint(startTime, 10)}, parent: int(parent), group: int(group)}
		if got, alive := parseStat(7, stat); alive == zombie || alive && got != want {
			t.Errorf("%q: got %+v and %v", stat, got, alive)
		}
	})
}
