package soak

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/steadywatch/steadywatch/internal/testkit/check"
)

// gcPercent is the subjects' GOGC. The collector's next goal is what it last found
// alive and this share more, which gives the live heap without forcing a collection.
// At the default, the goal would rest on its floor of 4 MiB.
const gcPercent = 25

// How far a late median may be above an early one. A leak of one goroutine or
// descriptor in ten rounds, or of 8 KiB in each, exceeds that within an hour.
const (
	goroutineSlack  = 4
	descriptorSlack = 3
	heapSlack       = 512 << 10
)

// usage is what a process holds after a recovery.
type usage struct{ goroutines, descriptors, heap int64 }

func (u usage) String() string {
	return fmt.Sprintf("%d goroutines, %d descriptors, %d KiB", u.goroutines, u.descriptors, u.heap>>10)
}

// measure adds to the subject's series.
func (s *subject) measure(ctx context.Context) error {
	metrics, err := s.get(ctx, "/metrics")
	if err != nil {
		return err
	}
	gauge := func(name string) int64 {
		_, rest, _ := strings.Cut(string(metrics), "\n"+name+" ")
		text, _, _ := strings.Cut(rest, "\n")
		value, parseErr := strconv.ParseFloat(text, 64)
		if parseErr != nil {
			err = errors.Join(err, fmt.Errorf("the metric %s: %w", name, parseErr))
		}
		return int64(value)
	}
	heap := gauge("go_memstats_next_gc_bytes") * 100 / (100 + gcPercent)
	s.usage = append(s.usage, usage{gauge("go_goroutines"), gauge("process_open_fds"), heap})
	return err
}

// trend returns the medians of the second fifth of a series, when all has warmed
// up, and of the last.
func trend(series []usage) (early, late usage) {
	fifth := max(len(series)/5, 1)
	return median(series[len(series)/5:][:fifth]), median(series[len(series)-fifth:])
}

func median(window []usage) usage {
	of := func(field func(usage) int64) int64 {
		var values []int64
		for _, u := range window {
			values = append(values, field(u))
		}
		slices.Sort(values)
		return values[len(values)/2]
	}
	return usage{
		of(func(u usage) int64 { return u.goroutines }),
		of(func(u usage) int64 { return u.descriptors }),
		of(func(u usage) int64 { return u.heap }),
	}
}

// flat is Bounded. The world never has more than a dozen objects of a resource.
func flat(series []usage) error {
	early, late := trend(series)
	if late.goroutines > early.goroutines+goroutineSlack || late.descriptors > early.descriptors+descriptorSlack {
		return fmt.Errorf("%w: from %v to %v", check.ErrBounded, early, late)
	}
	return check.Bounded([]check.Heap{{Bytes: early.heap}, {Bytes: late.heap}}, 0, heapSlack)
}
