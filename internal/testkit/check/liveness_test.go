package check_test

import (
	"errors"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/internal/testkit/check"
)

func second(n int) time.Time { return time.Unix(int64(n), 0) }

func TestLoudAndPersistent(t *testing.T) {
	for name, tc := range map[string]struct {
		damage           func(*check.Timeline)
		loud, persistent error
	}{
		"sound":             {func(*check.Timeline) {}, nil, nil},
		"live in an outage": {func(l *check.Timeline) { l.Samples[1].Live, l.Samples[1].LastProof = true, second(40) }, check.ErrLoud, nil},
		"live on old proof": {func(l *check.Timeline) { l.Samples[0].LastProof = second(-30) }, check.ErrLoud, nil},
		"a smaller bound":   {func(l *check.Timeline) { l.Samples[0].MaxSilence = 4 * time.Second }, nil, nil},
		"a bound not kept":  {func(l *check.Timeline) { l.Samples[0].MaxSilence = 3 * time.Second }, check.ErrLoud, nil},
		"a bound too large": {func(l *check.Timeline) { l.Samples[0].MaxSilence = 31 * time.Second }, check.ErrLoud, nil},
		"an outage reported after its own bound": {func(l *check.Timeline) {
			l.Samples[0] = check.Sample{At: second(21), Live: true, LastProof: second(20), MaxSilence: 10 * time.Second}
		}, check.ErrLoud, nil},
		"no cause":         {func(l *check.Timeline) { l.Samples[1].Cause = "" }, check.ErrLoud, nil},
		"never sampled":    {func(l *check.Timeline) { l.Samples[1].At = second(20) }, check.ErrLoud, nil},
		"Run returned nil": {func(l *check.Timeline) { l.Ended = true }, check.ErrLoud, check.ErrPersistent},
		"Run gave up":      {func(l *check.Timeline) { l.Ended, l.Err = true, errors.New("refused") }, nil, check.ErrPersistent},
		"never back":       {func(l *check.Timeline) { l.Samples[2].Live = false }, nil, check.ErrPersistent},
		"back too late":    {func(l *check.Timeline) { l.Samples[2].At = second(120) }, nil, check.ErrPersistent},
	} {
		t.Run(name, func(t *testing.T) {
			line := check.Timeline{
				MaxSilence: 30 * time.Second,
				Outages:    []check.Outage{{From: second(10), To: second(100)}},
				Samples: []check.Sample{
					{At: second(5), Live: true, LastProof: second(1)},
					{At: second(41), Cause: "stalled", LastProof: second(1)},
					{At: second(105), Live: true, LastProof: second(104)},
				},
			}
			tc.damage(&line)
			if err := check.Loud(line); !errors.Is(err, tc.loud) {
				t.Errorf("Loud = %v, want %v", err, tc.loud)
			}
			if err := check.Persistent(line, 10*time.Second); !errors.Is(err, tc.persistent) {
				t.Errorf("Persistent = %v, want %v", err, tc.persistent)
			}
		})
	}
}

func TestPromised(t *testing.T) {
	for _, tc := range []struct{ setting, streams, want int }{{0, 1, 30}, {0, 10, 30}, {0, 11, 90}, {30, 2000, 30}, {300, 1, 300}} {
		if got := check.Promised(time.Duration(tc.setting)*time.Second, tc.streams); got != time.Duration(tc.want)*time.Second {
			t.Errorf("%+v: got %v", tc, got)
		}
	}
}
