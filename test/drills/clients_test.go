package drills

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/internal/drill"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/peers"
	"github.com/steadywatch/steadywatch/test/rig"
)

// fullDrill is the bound on all the drills of a sound client, with its probe.
const fullDrill = 6 * time.Minute

// firstPort is below those of outgoing connections, since a probe's port must stay free between two runs.
const firstPort = 18100

// A subject is a program to drill.
type subject struct {
	name      string
	command   []string
	probePath string // under PROBE_ADDRESS; empty if it has no probe

	alone, healed drill.Report
}

func TestRealClients(t *testing.T) {
	if !*all {
		t.Skip("takes minutes: make drills")
	}
	folder := cmp.Or(*traffic, t.TempDir())
	rig.Must(t, os.MkdirAll(folder, 0o755))
	subjects := slices.DeleteFunc(allSubjects(t), func(s *subject) bool {
		return *clients != "" && !slices.Contains(strings.Split(*clients, ","), s.name)
	})
	var running sync.WaitGroup
	for i, s := range subjects {
		running.Go(func() {
			t.Run(s.name, func(t *testing.T) { s.drill(t, filepath.Join(folder, s.name), fmt.Sprint("127.0.0.1:", firstPort+i)) })
		})
	}
	running.Wait()
	fmt.Fprint(os.Stdout, table(subjects))
}

func allSubjects(t *testing.T) []*subject {
	t.Helper()
	// Without changes, a replay or a skip would look like a resumption.
	configMaps, ingresses := churned(t, rig.ConfigMaps), churned(t, rig.Ingresses)
	crd := controlplane.NewCRD("Widget")
	plane.InstallCRD(t, crd)
	rig.Must(t, rig.NewWriter(plane, rig.Target{Kind: rig.Custom(crd), Namespace: configMaps}).Seed(t.Context()))
	kopf, err := exec.LookPath("kopf")
	if err != nil {
		t.Fatalf("this test needs Kopf on PATH, as from pip install kopf: %v", err)
	}

	var subjects []*subject
	for _, p := range programs {
		namespace := configMaps
		if p.Ingresses {
			namespace = ingresses
		}
		subjects = append(subjects, &subject{name: p.Name, command: p.Command(namespace), probePath: p.ProbePath})
	}
	return append(subjects,
		&subject{name: "kopf", probePath: "/healthz", command: []string{
			"env", "GROUP=" + crd.Group, "PYTHONDONTWRITEBYTECODE=1",
			kopf, "run", "--standalone", "--all-namespaces", "--liveness=http://PROBE_ADDRESS/healthz", "../clients/testdata/kopf_operator.py",
		}},
		// For a built-in resource alone, follow reads no discovery that could fail.
		&subject{name: "follow", probePath: "/readyz", command: append(follow("configmaps,"+crd.Resource().Resource, configMaps), "--listen=PROBE_ADDRESS")},
	)
}

// churned returns a new namespace whose objects keep changing.
func churned(t *testing.T, kind rig.Kind) string {
	t.Helper()
	target := rig.NewTarget(t, plane, kind)
	writer := rig.NewWriter(plane, target)
	rig.Must(t, writer.Seed(t.Context()))
	stop := writer.Churn(context.WithoutCancel(t.Context()), 2*time.Second)
	t.Cleanup(func() { rig.Must(t, stop()) })
	return target.Namespace
}

// drill drills the program alone, and then as the report says to heal it.
func (s *subject) drill(t *testing.T, prefix, address string) {
	t.Helper()
	for i, word := range s.command {
		s.command[i] = strings.ReplaceAll(word, "PROBE_ADDRESS", address)
	}
	var probe []string
	if s.probePath != "" {
		probe = []string{"--probe", "http://" + address + s.probePath}
	}
	s.alone = drillAndKeep(t, prefix, address, slices.Concat(probe, []string{"--"}, s.command))
	if s.name == "follow" && (s.alone.Passed != len(s.alone.Results) || s.alone.Seconds >= fullDrill.Seconds()) {
		t.Errorf("follow must pass every drill, in under %v:\n%s", fullDrill, s.alone.Table())
	}

	first := slices.IndexFunc(s.alone.Results, func(r drill.Result) bool { return r.Heal != "" })
	if first < 0 {
		return
	}
	line, _, _ := strings.Cut(s.alone.Results[first].Heal, " -- ")
	line, _, _ = strings.Cut(line, " --listen") // Many proxies run here at once.
	listen := strings.Replace(address, ":18", ":19", 1)
	s.healed = drillAndKeep(t, prefix+"-healed", address, slices.Concat(
		[]string{"--probe", "http://" + listen + "/readyz", "--", binary}, strings.Fields(line)[1:], []string{"--listen", listen, "--"}, s.command))
	for _, before := range s.alone.Results {
		after := s.healed.Results[slices.IndexFunc(s.healed.Results, func(r drill.Result) bool { return r.Fault == before.Fault })]
		if after.Reason != "" && (before.Heal != "" || before.Verdict == drill.Passed) {
			t.Errorf("%s is %s alone, and %s after %q: %s", before.Fault, before.Verdict, after.Verdict, line, after.Message)
		}
	}
}

// drillAndKeep runs one drill, and keeps its traffic, output and report in files that begin with prefix.
func drillAndKeep(t *testing.T, prefix, probeAddress string, args []string) drill.Report {
	t.Helper()
	log, err := os.Create(prefix + ".traffic")
	rig.Must(t, err)
	defer func() { rig.Must(t, log.Close()) }()
	r := newRun(t, plane.Kubeconfig(), slices.Concat([]string{"-v", "--command-log", prefix + ".output"}, strings.Fields(*choice), args)...)
	r.Stderr, r.Env = log, append(r.Env, peers.ProbeAddress+"="+probeAddress)
	report, status := r.start(t).wait(t)
	rig.Must(t, os.WriteFile(prefix+".json", []byte(r.stdout.String()), 0o644))
	if want := min(report.Failed, 1); *choice == "" && status != want {
		t.Errorf("%s ended with status %d, want %d; untested: %v", filepath.Base(prefix), status, want, report.Untested)
	}
	return report
}

// table is Markdown, with a row for each program.
func table(subjects []*subject) string {
	var text strings.Builder
	text.WriteString("| Program | Alone | Its probe | Healed | The proxy's probe |\n|---|---|---|---|---|\n")
	for _, s := range subjects {
		fmt.Fprintf(&text, "| %s | %s | %s | %s | %s |\n", s.name, score(s.alone), probeVerdict(s.alone), score(s.healed), probeVerdict(s.healed))
	}
	return text.String()
}

func score(r drill.Report) string {
	var failed []string
	for _, result := range r.Results {
		if result.Reason != "" {
			failed = append(failed, fmt.Sprintf("%s (%s)", result.Fault, result.Reason))
		}
	}
	return fmt.Sprintf("%d of %d in %.0f s; failed: %s", r.Passed, r.Passed+r.Failed, r.Seconds, cmp.Or(strings.Join(failed, ", "), "none"))
}

func probeVerdict(r drill.Report) string {
	if !r.Probed {
		return "none"
	}
	return fmt.Sprintf("green in %d of %d", r.DeadAndGreen, r.DeadAndGreen+r.ProbeFailed)
}
