package cli

import (
	"slices"

	"github.com/steadywatch/steadywatch"
)

// addStats returns the sum for each resource, and changes neither argument.
func addStats(a, b []steadywatch.Stats) []steadywatch.Stats {
	sum := slices.Clone(a)
	for _, s := range b {
		i := slices.IndexFunc(sum, func(t steadywatch.Stats) bool { return t.Resource == s.Resource })
		if i < 0 {
			sum = append(sum, s)
			continue
		}
		t := &sum[i]
		t.Events, t.Reconnects = addCounts(t.Events, s.Events), addCounts(t.Reconnects, s.Reconnects)
		t.Relists += s.Relists
		t.Rollbacks += s.Rollbacks
		t.Audits += s.Audits
		t.AuditRepairs += s.AuditRepairs
		t.AuditFailures += s.AuditFailures
		t.Abandoned += s.Abandoned
		t.HandlerCalls += s.HandlerCalls
		t.HandlerRetries += s.HandlerRetries
		t.HandlerTime += s.HandlerTime
	}
	return sum
}

func addCounts[K comparable](all ...map[K]uint64) map[K]uint64 {
	sum := map[K]uint64{}
	for _, counts := range all {
		for key, n := range counts {
			sum[key] += n
		}
	}
	return sum
}

func addBusy(a, b steadywatch.BusyTime) steadywatch.BusyTime {
	return steadywatch.BusyTime{Handler: a.Handler + b.Handler, Flush: a.Flush + b.Flush, Commit: a.Commit + b.Commit}
}
