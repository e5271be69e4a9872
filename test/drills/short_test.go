package drills

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/drill"
	"github.com/steadywatch/steadywatch/test/rig"
)

// recordingProxy records what passes between a drill and the server.
func recordingProxy(t *testing.T) (_ *rig.Proxy, kubeconfig string) {
	t.Helper()
	proxy := rig.NewProxy(t, plane.Config(), faults.Options{})
	kubeconfig = rig.Kubeconfig(t, proxy.Config())
	return proxy, kubeconfig
}

func TestShortDrillJudgesAndOnlyReads(t *testing.T) {
	t.Parallel()
	namespace, _ := seeded(t)
	for name, test := range map[string]struct {
		command []string
		status  int
		want    []string
	}{
		"follow":  {follow("configmaps", namespace), 0, []string{"clean-close passed", "410-event passed"}},
		"kubectl": {programs[0].Command(namespace), 1, []string{"clean-close failed: exited", "410-event failed: exited"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, kubeconfig := recordingProxy(t)
			junit := filepath.Join(t.TempDir(), "drill.xml")
			args := slices.Concat([]string{"--only", "clean-close,410-event", "--junit", junit, "--"}, test.command)
			report, status := newRun(t, kubeconfig, args...).start(t).wait(t)

			if status != test.status {
				t.Errorf("exit status %d, want %d", status, test.status)
			}
			if diff := cmp.Diff([]drill.Watch{{Resource: "configmaps", Namespace: namespace}}, report.Watches); diff != "" {
				t.Errorf("watches (-want +got):\n%s", diff)
			}
			if diff := cmp.Diff(test.want, verdicts(report)); diff != "" {
				t.Errorf("JSON (-want +got):\n%s", diff)
			}
			if diff := cmp.Diff(test.want, junitVerdicts(t, junit)); diff != "" {
				t.Errorf("JUnit (-want +got):\n%s", diff)
			}

			requests := server.Requests()
			if !slices.ContainsFunc(requests, rig.IsServedWatch) {
				t.Error("no watch reached the server")
			}
			for _, r := range requests {
				if !slices.Contains([]faults.Verb{faults.VerbDiscovery, faults.VerbList, faults.VerbWatch, "get"}, r.Verb) {
					t.Errorf("the server was asked to %s %s", r.Verb, r.Path)
				}
			}
		})
	}
}

func verdicts(report drill.Report) (lines []string) {
	for _, r := range report.Results {
		line := r.Fault + " " + string(r.Verdict)
		if r.Reason != "" {
			line += ": " + string(r.Reason)
		}
		lines = append(lines, line)
	}
	return lines
}

func junitVerdicts(t *testing.T, path string) (lines []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	rig.Must(t, err)
	var file struct {
		Cases []struct {
			Name    string `xml:"name,attr"`
			Failure *struct {
				Type string `xml:"type,attr"`
			} `xml:"failure"`
			Skipped *struct{} `xml:"skipped"`
		} `xml:"testsuite>testcase"`
	}
	rig.Must(t, xml.Unmarshal(text, &file))
	for _, c := range file.Cases {
		switch {
		case c.Failure != nil:
			lines = append(lines, c.Name+" failed: "+c.Failure.Type)
		case c.Skipped != nil:
			lines = append(lines, c.Name+" not-tried")
		default:
			lines = append(lines, c.Name+" passed")
		}
	}
	return lines
}
