package sink

import "testing"

func TestOverlaps(t *testing.T) {
	for pattern, want := range map[string]bool{
		">": true, "fleet.>": true, "fleet.eu.>": true, "*.*.pods.>": true, "fleet.eu.pods.shop.*": true,
		"fleet": false, "fleet.eu": false, "fleet.*": false, "fleet.us.>": false, "other.>": false,
	} {
		if got := overlaps(pattern, "fleet.eu"); got != want {
			t.Errorf("%s: got %v", pattern, got)
		}
	}
}
