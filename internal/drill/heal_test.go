package drill_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/drill"
	"github.com/steadywatch/steadywatch/internal/proxy"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

func withHealLine(o *drill.Options) {
	o.Heal = func(flags []string) string { return strings.Join(append([]string{"proxy"}, flags...), " ") }
}

// behind runs a program as a heal line does.
func (p program) behind(line string) program {
	opts := steadywatch.HealOptions{MaxMemory: 1 << 20, Logger: slog.New(slog.DiscardHandler)}
	flags := pflag.NewFlagSet("", pflag.PanicOnError)
	flags.StringSliceVar(&opts.Expect, "expect", nil, "")
	flags.DurationVar(&opts.AbandonAfter, "abandon-after", 0, "")
	flags.DurationVar(&opts.MaxSilence, "max-silence", 0, "")
	restart := flags.Bool("restart", false, "")
	_ = flags.Parse(strings.Fields(line))
	return func(ctx context.Context, cfg *rest.Config) error {
		healer, err := steadywatch.NewHealer(cfg, opts)
		if err != nil {
			return err
		}
		defer healer.Close()
		var abandoned <-chan struct{}
		if *restart {
			abandoned = (*proxy.Healer)(healer).Abandonments()
		}
		for ; ; (*proxy.Healer)(healer).ForgetClient() {
			run := p.start(ctx, healer.Config())
			select {
			case <-abandoned:
				run.Stop()
			case <-run.Done():
				if run.status != 0 {
					return errors.New("the program has failed")
				}
				return nil
			}
		}
	}
}

func TestTheHealLineHealsTheFailure(t *testing.T) {
	unhealed := []string{"late-resource", "failing-discovery", "reset-stream", "410-continue", "bare-bookmark", "split-chunks", "empty-continue"}
	for name, bug := range bugs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := bug.client.on(resourceFor(name))
			report := run(t, quiet, p, only(name), withHealLine)
			line := report.Results[0].Heal
			want := "To heal " + name + ", run the program as:\n  " + line + "\n"
			if slices.Contains(unhealed, name) {
				want = "\n\nThe proxy cannot heal " + name + ": the program itself must change.\n"
			} else {
				passesAll(t, run(t, quiet, p.behind(line), only(name)))
			}
			if table := string(report.Table()); !strings.HasSuffix(table, want) {
				t.Errorf("want %q at the end of\n%s", want, table)
			}
		})
	}
}

func TestOneLineHealsAllQuickDrills(t *testing.T) {
	p := testClient{quitsOn: "any", hangsOn: "silence"}.on(simapi.Widgets)
	report := run(t, quiet, p, quick, withHealLine)
	for _, result := range report.Results {
		if result.Verdict == drill.Failed {
			testkit.Equal(t, result.Heal, "proxy --expect widgets.example.com --restart --abandon-after 6s")
		}
	}
	testkit.Equal(t, report.Failed, 5) // It never asks again, so it cannot get a 410 as a status.
	passesAll(t, run(t, quiet, p.behind(report.Results[0].Heal), quick))
}

func TestAProgramBehindTheProxyIsToldTheFlagsThatItLacks(t *testing.T) {
	proxied := func(o *drill.Options) { o.Proxied = true }
	p := testClient{quitsOn: "any"}.on(simapi.Pods)
	line := run(t, quiet, p.behind("proxy"), only("late-resource"), withHealLine, proxied).Results[0].Heal
	if !strings.Contains(line, "--expect pods --restart") {
		t.Fatalf("the line is %q", line)
	}
	passesAll(t, run(t, quiet, p.behind(line), only("late-resource")))

	// A proxy hides this fault, unless it has no memory or the program goes around it.
	table := string(run(t, quiet, p, only("410-event"), withHealLine, proxied).Table())
	if !strings.Contains(table, "No further flag heals 410-event") || strings.Contains(table, "To heal") {
		t.Error(table)
	}
}

func TestTheHealLineKeepsItsPromiseForManyWatches(t *testing.T) {
	var programs []program
	for i := range 11 {
		programs = append(programs, testClient{streams: true, hangsOn: "silence", namespace: fmt.Sprint("team-", i)}.on(simapi.Pods))
	}
	line := run(t, quiet, together(programs...), only("stall"), withHealLine).Results[0].Heal
	testkit.Equal(t, line, "proxy --max-silence 30s")
	passesAll(t, run(t, quiet, together(programs...).behind(line), only("stall")))
}

func TestTheHealLineLeavesAProgramTimeToStart(t *testing.T) {
	p := together(testClient{}.on(simapi.Pods), testClient{quitsOn: "any"}.on(simapi.Widgets).after(40*time.Second))
	widgets := func(o *drill.Options) { o.Resources = []string{"widgets"} }
	line := run(t, quiet, p, only("late-crd"), widgets, withHealLine).Results[0].Heal
	passesAll(t, run(t, quiet, p.behind(line), only("timeout"), widgets))
}

// Behind the proxy, a program's own probe passes in any outage, since its watch stays open.
func TestTheHealLineHasAProbeIfTheProgramHasOne(t *testing.T) {
	report := run(t, quiet, testClient{hangsOn: "silence"}.on(simapi.Pods), only("stall"), withHealLine, failsBetween(30*time.Second, time.Hour))
	testkit.Equal(t, report.Results[0].Heal, "proxy --listen :17080")
}

// The proxy's probe passes when a program drops a watch that is not expected.
func TestTheHealLinesProbeSeesAProgramGiveUp(t *testing.T) {
	report := run(t, quiet, testClient{quitsOn: "any"}.on(simapi.Pods), only("410-event"), withHealLine, failsBetween(30*time.Second, time.Hour))
	testkit.Equal(t, report.Results[0].Heal, "proxy --expect pods --listen :17080")
}
