package drill

import (
	"bytes"
	"encoding/xml"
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
	text := fmt.Appendf(columns(rows), "\n%d passed, %d failed, %d not tried, in %.0fs, on %s\n",
		r.Passed, r.Failed, r.NotTried, r.Seconds, escape.Control(Join(r.Watches)))
	for _, u := range r.Untested {
		text = fmt.Appendf(text, "Untested: %s\n", escape.Control(u.Message))
	}
	return text
}

// Words returns the verdict as people read it.
func (v Verdict) Words() string { return strings.ReplaceAll(string(v), "-", " ") }

// List formats drills for people.
func List(drills []Drill) []byte {
	rows := [][]string{{"FAULT", "WHAT A SOUND CLIENT DOES"}}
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

type (
	junitSuite struct {
		XMLName  xml.Name    `xml:"testsuite"`
		Name     string      `xml:"name,attr"`
		Tests    int         `xml:"tests,attr"`
		Failures int         `xml:"failures,attr"`
		Skipped  int         `xml:"skipped,attr"`
		Time     float64     `xml:"time,attr"`
		Cases    []junitCase `xml:"testcase"`
	}
	junitCase struct {
		Name    string     `xml:"name,attr"`
		Class   string     `xml:"classname,attr"`
		Time    float64    `xml:"time,attr"`
		Failure *junitNote `xml:"failure"`
		Skipped *junitNote `xml:"skipped"`
	}
	junitNote struct {
		Type    Reason `xml:"type,attr,omitempty"`
		Message string `xml:"message,attr"`
		Detail  string `xml:",chardata"`
	}
)

// JUnit returns the report as JUnit XML: a test for each drill, skipped if it was not tried, and
// a skipped one for all that is untested.
func (r Report) JUnit() ([]byte, error) {
	suite := junitSuite{Name: "steadywatch drill", Failures: r.Failed, Skipped: r.NotTried + len(r.Untested), Time: r.Seconds}
	for _, result := range r.Results {
		c := junitCase{Name: result.Fault, Class: "steadywatch.drill", Time: result.Took}
		switch result.Verdict {
		case Failed:
			c.Failure = &junitNote{Type: result.Reason, Message: result.Message}
			for _, w := range result.Watches {
				if w.Verdict == Failed {
					c.Failure.Detail += fmt.Sprintf("%v: %s\n", w.Watch, w.Message)
				}
			}
		case NotTried:
			c.Skipped = &junitNote{Message: result.Message}
		case Passed:
		}
		suite.Cases = append(suite.Cases, c)
	}
	for _, u := range r.Untested {
		name := strings.TrimSpace(fmt.Sprint("untested: ", u.Cause, " ", u.Watch))
		suite.Cases = append(suite.Cases, junitCase{Name: name, Class: "steadywatch.drill", Skipped: &junitNote{Message: u.Message}})
	}
	suite.Tests = len(suite.Cases)
	text, err := xml.MarshalIndent(struct {
		XMLName xml.Name `xml:"testsuites"`
		Suite   junitSuite
	}{Suite: suite}, "", "  ")
	return fmt.Appendf(nil, "%s%s\n", xml.Header, text), err
}
