package manual_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A check runs the samples that it matches, each in a test of its own. Patterns
// are regular expressions for the start of a sample.
type check struct {
	page  string // if set, the start of the sample's place
	match string
	with  []string // samples that belong to it, which run gets as reader.with
	run   func(*reader, sample)
}

func (s sample) starts(pattern string) bool {
	return regexp.MustCompile(`(?s)\A(?:` + pattern + `)`).MatchString(s.text)
}

// A match is a check with its samples.
type match struct {
	sample
	with []sample
	run  func(*reader, sample)
}

// plan gives each sample to the first check that matches. It fails for a sample
// that is left over, and for a check that is.
func plan(t *testing.T, samples []sample, checks []check) (matches []match) {
	t.Helper()
	for _, c := range checks {
		var with []sample
		for _, pattern := range c.with {
			found := take(&samples, func(s sample) bool { return s.starts(pattern) })
			if len(found) != 1 {
				t.Fatalf("%d samples match %s, want 1", len(found), pattern)
			}
			with = append(with, found[0])
		}
		found := take(&samples, func(s sample) bool { return strings.HasPrefix(s.place, c.page) && s.starts(c.match) })
		if len(found) == 0 {
			t.Errorf("no sample is left for the check %s %s", c.page, c.match)
		}
		for _, s := range found {
			matches = append(matches, match{s, with, c.run})
		}
	}
	for _, s := range samples {
		t.Errorf("%s: no row in checks runs this sample:\n%s", s.place, s.text)
	}
	return matches
}

// take removes the samples that match, and reslots one of each that differ.
func take(samples *[]sample, wanted func(sample) bool) (found []sample) {
	*samples = slices.DeleteFunc(*samples, func(s sample) bool {
		if !wanted(s) {
			return false
		}
		if !slices.ContainsFunc(found, func(f sample) bool { return f.text == s.text && f.shows == s.shows }) {
			found = append(found, s)
		}
		return true
	})
	return found
}

var widgets = controlplane.CRD{Group: "example.com", Kind: "Widget", Versions: []string{"v1"}}

func TestSamples(t *testing.T) {
	t.Parallel()
	cluster.InstallCRD(t, widgets)
	// A hundred at once would overload a small server, and put its errors in their output.
	limit := make(rig.Limit, 16)
	for _, m := range plan(t, allSamples(t), checks) {
		t.Run(strings.TrimPrefix(m.place, "docs/"), func(t *testing.T) {
			t.Log(m.text)
			r := newReader(t, m.with)
			t.Parallel()
			defer limit.Acquire()()
			m.run(r, m.sample)
			if m.shows != "" && !r.compared {
				t.Error("the check did not compare the output with the page's")
			}
		})
	}
}
