package stream

import (
	"testing"
	"time"
)

func TestALongWatchLeavesRoomForADelay(t *testing.T) {
	for delay, longest := range map[time.Duration]time.Duration{
		0: 12 * time.Minute, 8 * time.Second: 11*time.Minute + 52*time.Second, time.Hour: 8 * time.Minute,
	} {
		for range 1000 {
			if d := longWatch(delay); d < 8*time.Minute || d > longest || d%time.Second != 0 {
				t.Fatalf("with a delay of %v, a watch lasts %v; want whole seconds from 8m to %v", delay, d, longest)
			}
		}
	}
}
