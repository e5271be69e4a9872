package memory

import "testing"

func TestOnlyASmallHeapIsCollectedLater(t *testing.T) {
	for live, want := range map[int64]int{0: 500, 4 << 20: 500, 8 << 20: 200, 12 << 20: 100, 1 << 30: 100} {
		if got := gcPercent(live); got != want {
			t.Errorf("with %d bytes live: %d%%, want %d%%", live, got, want)
		}
	}
}
