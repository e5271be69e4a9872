package sample

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"
)

func TestKindsRepeatVaryAndHaveTheirSize(t *testing.T) {
	for name, c := range map[string]struct {
		kind           Kind
		n, least, most int // the bounds are of the mean
	}{
		"Pod":    {Pod, 100, 8000, 10_000},
		"Lease":  {Lease, 100, 280, 330},
		"Secret": {Secret, 2, 1 << 20, 1<<20 + 4000},
		"Widget": {Widget, 100, 5000, 9000},
	} {
		equal := func(a, b json.RawMessage) bool { return bytes.Equal(a, b) }
		bodies := c.kind.JSON(c.n, false)
		if !slices.EqualFunc(bodies, c.kind.JSON(c.n, false), equal) {
			t.Errorf("%s: a seed does not repeat", name)
		}
		if equal(bodies[0], bodies[1]) || equal(bodies[0], c.kind.JSON(1, true)[0]) {
			t.Errorf("%s: two seeds, or a change, give the same object", name)
		}
		if mean := len(slices.Concat(bodies...)) / c.n; mean < c.least || mean > c.most {
			t.Errorf("%s: %d bytes, want %d to %d", name, mean, c.least, c.most)
		}
	}
}
