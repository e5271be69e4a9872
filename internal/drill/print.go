package drill

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/steadywatch/steadywatch/internal/support/escape"
)

// Table formats the report for people.
func (r Report) Table() []byte {
	rows := [][]string{{"FAULT", "VERDICT", "SECONDS", "REQUESTS", "WHAT HAPPENED"}}
	for _, result := range r.Results {
		recovery, requests := "-", "-"
		if result.Seconds != nil {
			recovery = fmt.Sprintf("%.1f", *result.Seconds)
		}
		if result.Verdict != NotTried {
			requests = strconv.Itoa(result.Requests)
		}
		rows = append(rows, []string{result.Fault, result.Verdict.Words(), recovery, requests, result.Message})
	}
	text := fmt.Appendf(append([]byte(r.headline()), columns(rows)...), "\n%d passed, %d failed, %d not tried, in %.0fs, on %s\n",
		r.Passed, r.Failed, r.NotTried, r.Seconds, escape.Control(Join(r.Watches)))
	if len(r.Skipped) > 0 {
		text = fmt.Appendf(text, "Skipped: %s\n", strings.Join(r.Skipped, ", "))
	}
	for _, u := range r.Untested {
		text = fmt.Appendf(text, "Untested: %s\n", escape.Control(u.Message))
	}
	return r.appendHeal(text)
}

// headline says whether the probe told the truth.
func (r Report) headline() string {
	blind := r.DeadAndGreen + r.ProbeFailed
	switch {
	case !r.Probed:
		return ""
	case r.DeadAndGreen > 0:
		return fmt.Sprintf("DEAD AND GREEN: the program no longer saw changes in the cluster, but its health check passed (%d of %d times).\n\n", r.DeadAndGreen, blind)
	case blind > 0:
		return fmt.Sprintf("The health check told the truth: it failed when the program no longer saw changes in the cluster (%d of %[1]d times).\n\n", blind)
	}
	return "The health check is not judged: no drill left the program running without a watch.\n\n"
}

func (r Report) appendHeal(text []byte) []byte {
	var (
		line   string
		healed []string
	)
	for _, result := range r.Results {
		if result.Heal != "" {
			line, healed = result.Heal, append(healed, result.Fault)
		}
	}
	if healed != nil {
		text = fmt.Appendf(text, "\nTo heal %s, run the program as:\n  %s\n", strings.Join(healed, ", "), escape.Control(line))
	}
	if r.Probed && strings.Contains(line, healAddress) {
		text = fmt.Appendf(text, "Then alert on http://localhost%s/readyz. It fails while the proxy cannot watch, or a watch that --expect names is missing.\n", healAddress)
	}
	switch {
	case r.unhealed == nil:
	case r.proxied:
		text = fmt.Appendf(text, "\nNo further flag heals %s: check those that the proxy has, or change the program.\n", strings.Join(r.unhealed, ", "))
	default:
		text = fmt.Appendf(text, "\nThe proxy cannot heal %s: the program itself must change.\n", strings.Join(r.unhealed, ", "))
	}
	return text
}

// Words returns the verdict as people read it.
func (v Verdict) Words() string { return strings.ReplaceAll(string(v), "-", " ") }

// List formats drills for people.
func List(drills []Drill) []byte {
	rows := [][]string{{"FAULT", "WHAT A CORRECT CLIENT DOES"}}
	for _, d := range drills {
		rows = append(rows, []string{d.Name, "A" + strings.TrimPrefix(d.When, "a") + ", it should " + d.Should + "."})
	}
	return columns(rows)
}

func columns(rows [][]string) (text []byte) {
	var padded bytes.Buffer
	w := tabwriter.NewWriter(&padded, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = escape.Control(cell)
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t")) // A buffer takes everything.
	}
	_ = w.Flush()
	for line := range bytes.Lines(padded.Bytes()) {
		text = append(append(text, bytes.TrimRight(line, " \n")...), '\n')
	}
	return text
}
