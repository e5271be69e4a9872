//go:build linux

package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// series is one figure, in each round.
type series []float64

func (s series) median() float64 {
	if len(s) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// over divides round by round, so the machine's pace cancels out. What ran once counts for every round.
func (s series) over(other series) (ratios series) {
	for i := range max(len(s), len(other)) {
		ratios = append(ratios, s[i%len(s)]/other[i%len(other)])
	}
	return ratios
}

// String gives the median and the range.
func (s series) String() string {
	switch len(s) {
	case 0:
		return ""
	case 1:
		return digits(s[0])
	}
	return fmt.Sprintf("%s (%s–%s)", digits(s.median()), digits(slices.Min(s)), digits(slices.Max(s)))
}

// results holds each client's figures, by name.
type results map[string]map[string]series

func (all results) add(client string, round figures) {
	if all[client] == nil {
		all[client] = map[string]series{}
	}
	for name, value := range round {
		all[client][name] = append(all[client][name], value)
	}
}

// takeCheaperLists gives each informer its cheaper way to list.
func (all results) takeCheaperLists() {
	for client, f := range all {
		for _, name := range []string{"fill", "relist"} {
			if other, ok := all[client+paged][name]; ok && other.median() < f[name].median() {
				f[name] = other
			}
		}
	}
}

// target is a bound on one figure of a client, or on its ratio to a peer's.
type target struct {
	job, client, peer string
	figures           []string
	least, most       float64 // of client/peer, or of the figure itself; with no most, of peer/client
}

var (
	bulk    = []string{"fill", "churn"}
	targets = []target{
		{"`corev1.Pod`: less CPU than the typed informer", "pod", "typed-informer", bulk, 2.5, 0},
		{"the same with `KeepObjects`", "pod-kept", "typed-informer", bulk, 1.5, 0},
		{"`json.RawMessage`: less CPU than the dynamic informer", "raw", "dynamic-informer", bulk, 18, 0},
		{"the same, live", "raw", "dynamic-informer", []string{"live"}, 5, 0},
		{"the same: CPU over the limit's", "raw", "limit-json", bulk, 0, 2.3},
		{"the same: allocations an event", "raw", "", []string{"fill allocations", "churn allocations"}, 0, 5},
		{"custom resource into a small struct: less CPU than the dynamic informer", "widget", "widget-informer", bulk, 4, 0},
		{"metadata only: less CPU than the metadata informer", "metadata", "metadata-informer", bulk, 1.5, 0},
		{"`follow -o json`: less CPU than kubectl", "json", "kubectl-json", bulk, 20, 0},
		{"the ledger: bytes an object, of 1,000,000", "raw-1m", "", []string{"kept"}, 0, 120},
		{"`KeepObjects`: smaller than the typed informer's cache", "pod-kept", "typed-informer", []string{"kept"}, 2.3, 0},
		{"`follow -o json` on 100,000 Pods through a relist: peak MB resident", "follow-100k", "", []string{"resident"}, 0, 80},
		{"a relist with no change: less CPU than the typed informer's", "pod", "typed-informer", []string{"relist"}, 5, 0},
		{"write to handler, 99th percentile: quicker than the typed informer", "pod", "typed-informer", []string{"p99"}, 1, 0},
		{"`json.RawMessage`: CPU at 1,000,000 objects over that at 10,000", "raw-1m", "raw", bulk, 0.8, 1.2},
		{"`corev1.Pod`: the same", "pod-1m", "pod", bulk, 0.8, 1.2},
		{"`proxy`, JSON: CPU over a plain `ReverseProxy`'s", "proxy>raw", "reverse-proxy>raw", []string{"churn", "live"}, 0, 2},
		{"`proxy`, protobuf: the same", "proxy>pod", "reverse-proxy>pod", []string{"churn", "live"}, 0, 2},
		{"`ctrlcache`, `corev1.Pod`: CPU over the stock cache's", "healed-cache", "stock-cache", []string{"fill", "churn", "live", "relist"}, 0, 1.15},
		{"the same: heap", "healed-cache", "stock-cache", []string{"kept"}, 0, 1.05},
		{"`ctrlcache`, unstructured custom resource: CPU", "healed-cache-widget", "stock-cache-widget", []string{"fill", "churn", "live"}, 0, 1.15},
		{"the same: heap", "healed-cache-widget", "stock-cache-widget", []string{"kept"}, 0, 1.05},
		{"`ctrlcache`, metadata only: CPU", "healed-cache-metadata", "stock-cache-metadata", []string{"fill", "churn", "live", "relist"}, 0, 1.15},
		{"the same: heap", "healed-cache-metadata", "stock-cache-metadata", []string{"kept"}, 0, 1.05},
	}
)

func (all results) print(w io.Writer) {
	columns := []string{"fill", "churn", "live", "relist", "churn allocations", "kept", "p99", "resident"}
	row(w, "\n| Client", "Fill µs", "Churn µs", "Live µs", "Relist µs", "Allocations", "Bytes kept", "p99 µs", "Peak MB")
	row(w, "|---", slices.Repeat([]string{"--:"}, len(columns))...)
	line := func(label string, f map[string]series) {
		var cells []string
		for _, name := range columns {
			cells = append(cells, f[name].String())
		}
		if f != nil {
			row(w, "| "+label, cells...)
		}
	}
	for _, e := range entries {
		line(e.label, all[e.client])
	}
	for _, key := range slices.Sorted(maps.Keys(large)) {
		line(large[key].label, all[key])
	}

	row(w, "\n| Job", "Target", "Measured", "")
	row(w, "|---", "--:", "---", "---")
	for _, t := range targets {
		if all[t.client] != nil && (t.peer == "" || all[t.peer] != nil) {
			row(w, "| "+t.job, t.judge(all)...)
		}
	}
}

func (t target) judge(all results) []string {
	unit, result := "×", "met"
	var measured []string
	for _, name := range t.figures {
		values, peer := all[t.client][name], all[t.peer][name]
		switch {
		case t.peer == "":
			unit = ""
		case t.most == 0:
			values = peer.over(values)
		default:
			values = values.over(peer)
		}
		value := values.median()
		if met := value > 0 && value >= t.least && (t.most == 0 || value <= t.most); !met {
			result = "**missed**"
		}
		text := values.String() + unit
		if len(t.figures) > 1 {
			text += " " + strings.TrimSuffix(name, " allocations")
		}
		measured = append(measured, text)
	}
	bound := fmt.Sprintf("≥ %v%s", t.least, unit)
	if t.most > 0 {
		bound = fmt.Sprintf("≤ %v%s", t.most, unit)
	}
	if t.most > 0 && t.least > 0 {
		bound = fmt.Sprintf("%v to %v%s", t.least, t.most, unit)
	}
	return []string{bound, strings.Join(measured, ", "), result}
}

// digits keeps about three.
func digits(v float64) string {
	decimals := 0
	for limit := 100.0; v < limit && decimals < 2; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(v, 'f', decimals, 64)
}

func row(w io.Writer, first string, cells ...string) {
	_, _ = fmt.Fprintf(w, "%s | %s |\n", first, strings.Join(cells, " | "))
}
