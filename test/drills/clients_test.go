package drills

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/internal/drill"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// fullDrill is the promised bound on all the drills of a sound client.
const fullDrill = 5 * time.Minute

func TestRealClients(t *testing.T) {
	if !*all {
		t.Skip("takes minutes: make drills")
	}
	// Without changes, a replay or a skip would look like a resumption.
	namespace, writer := seeded(t)
	stop := writer.Churn(t.Context(), 2*time.Second)
	folder := cmp.Or(*traffic, t.TempDir())
	rig.Must(t, os.MkdirAll(folder, 0o755))

	// For a built-in resource alone, follow reads no discovery that could fail.
	crd := controlplane.NewCRD("Widget")
	plane.InstallCRD(t, crd)
	rig.Must(t, rig.NewWriter(plane, rig.Target{Kind: rig.Custom(crd), Namespace: namespace}).Seed(t.Context()))
	ours := follow("configmaps,"+crd.Resource().Resource, namespace)

	names, runs := []string{"follow"}, []*run{startFull(t, filepath.Join(folder, "follow"), ours)}
	for _, p := range programs {
		names, runs = append(names, p.Name), append(runs, startFull(t, filepath.Join(folder, p.Name), p.Command(namespace)))
	}
	reports := make([]drill.Report, len(runs))
	for i, r := range runs {
		var status int
		reports[i], status = r.wait(t)
		rig.Must(t, os.WriteFile(filepath.Join(folder, names[i]+".json"), []byte(r.stdout.String()), 0o644))
		if want := min(reports[i].Failed, 1); *only == "" && status != want {
			t.Errorf("the drill of %s ended with status %d, want %d", names[i], status, want)
		}
	}
	rig.Must(t, stop())
	fmt.Fprint(os.Stdout, table(names, reports))

	for _, result := range reports[0].Results {
		if result.Verdict != drill.Passed {
			t.Errorf("follow, %s: %s. %s", result.Fault, result.Verdict, result.Message)
		}
	}
	if took := reports[0].Seconds; took >= fullDrill.Seconds() {
		t.Errorf("the drill of follow took %.0fs, want under %v", took, fullDrill)
	}
}

// startFull drills a command with the default settings, and logs to files that begin with prefix.
func startFull(t *testing.T, prefix string, command []string) *run {
	t.Helper()
	flags := []string{"-v", "--command-log", prefix + ".output"}
	if *only != "" {
		flags = append(flags, "--only", *only)
	}
	log, err := os.Create(prefix + ".traffic")
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, log.Close()) })
	r := newRun(t, plane.Kubeconfig(), slices.Concat(flags, []string{"--"}, command)...)
	r.Stderr = log
	return r.start(t)
}

// table is Markdown, with a column for each report.
func table(names []string, reports []drill.Report) string {
	var text strings.Builder
	line := func(first string, cell func(drill.Report) string) {
		text.WriteString("| " + first)
		for _, report := range reports {
			text.WriteString(" | " + cell(report))
		}
		text.WriteString(" |\n")
	}
	text.WriteString("| Fault | " + strings.Join(names, " | ") + " |\n")
	line("---", func(drill.Report) string { return "---" })
	for i, result := range reports[0].Results {
		line("`"+result.Fault+"`", func(r drill.Report) string { return cell(r.Results[i]) })
	}
	line("Passed, failed, not tried", func(r drill.Report) string { return fmt.Sprintf("%d, %d, %d", r.Passed, r.Failed, r.NotTried) })
	line("The whole drill", func(r drill.Report) string { return fmt.Sprintf("%.0f s", r.Seconds) })
	return text.String()
}

func cell(r drill.Result) string {
	if r.Verdict == drill.Failed {
		return "**" + string(r.Reason) + "**"
	}
	return r.Verdict.Words()
}
