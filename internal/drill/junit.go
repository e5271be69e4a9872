package drill

import (
	"encoding/xml"
	"fmt"
	"strings"
)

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
	suite := junitSuite{Name: "steadywatch drill", Failures: r.Failed, Skipped: r.NotTried + len(r.Skipped) + len(r.Untested), Time: r.Seconds}
	for _, result := range r.Results {
		c := junitCase{Name: result.Fault, Class: "steadywatch.drill", Time: result.Took}
		switch result.Verdict {
		case Failed, DeadAndGreen:
			c.Failure = result.junitFailure()
		case NotTried:
			c.Skipped = &junitNote{Message: result.Message}
		case Passed:
		}
		suite.Cases = append(suite.Cases, c)
	}
	for _, name := range r.Skipped {
		suite.Cases = append(suite.Cases, junitCase{Name: name, Class: "steadywatch.drill", Skipped: &junitNote{Message: "The drill was left out with --skip."}})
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

func (r Result) junitFailure() *junitNote {
	note := &junitNote{Type: r.Reason, Message: r.Message}
	if r.Verdict == DeadAndGreen {
		note.Message = "Dead and green. " + note.Message
	}
	for _, w := range r.Watches {
		if w.Verdict.isFailure() {
			note.Detail += fmt.Sprintf("%v: %s\n", w.Watch, w.Message)
		}
	}
	if r.Heal != "" {
		note.Detail += "To heal it, run: " + r.Heal + "\n"
	}
	return note
}
