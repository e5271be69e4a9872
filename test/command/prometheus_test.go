//go:build unix

package command_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"sigs.k8s.io/yaml"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

const scrapeInterval = 500 * time.Millisecond

type alertRule struct {
	Alert       string            `json:"alert"`
	Expr        string            `json:"expr"`
	For         string            `json:"for,omitempty"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

type ruleGroup struct {
	Name  string      `json:"name"`
	Rules []alertRule `json:"rules"`
}

type ruleFile struct {
	Groups []ruleGroup `json:"groups"`
}

// documentedRules returns the rule file for users, and the rules in it.
func documentedRules(t *testing.T) (text string, rules []alertRule) {
	t.Helper()
	text = testkit.Read(t, "../../deploy/alerts.yaml")
	var file ruleFile
	rig.Must(t, yaml.UnmarshalStrict([]byte(text), &file))
	for _, group := range file.Groups {
		rules = append(rules, group.Rules...)
	}
	testkit.Equal(t, len(rules), strings.Count(text, "- alert:"))
	return text, rules
}

var durationInRule = regexp.MustCompile(`\[(\w+)\]|time\(\) - (\d+)`)

// faster returns the rule with its durations divided by speed, and at most a second
// of "for". All else is as in the file.
func (r alertRule) faster(t *testing.T, speed time.Duration) alertRule {
	t.Helper()
	r.Alert = "Fast" + r.Alert
	if r.For != "" {
		r.For = "1s"
	}
	r.Expr = durationInRule.ReplaceAllStringFunc(r.Expr, func(match string) string {
		parts := durationInRule.FindStringSubmatch(match)
		if seconds, err := strconv.Atoi(parts[2]); err == nil {
			return fmt.Sprint("time() - ", seconds/int(speed))
		}
		window, err := model.ParseDuration(parts[1])
		rig.Must(t, err)
		return "[" + model.Duration(time.Duration(window)/speed).String() + "]"
	})
	return r
}

// An alertServer is a real Prometheus, which scrapes the targets in the files of its folder.
type alertServer struct{ dir, address string }

// startPrometheus loads the users' file too, and so fails if that is not valid.
func startPrometheus(t *testing.T, documented string, fast []alertRule) *alertServer {
	t.Helper()
	program, err := controlplane.Prometheus(t.Context())
	rig.Must(t, err)
	p := &alertServer{dir: t.TempDir(), address: freeAddress(t)}
	rules, err := json.Marshal(ruleFile{[]ruleGroup{{"fast", fast}}})
	rig.Must(t, err)
	p.write(t, "documented.yaml", documented)
	p.write(t, "fast.yaml", string(rules))
	p.write(t, "prometheus.yaml", fmt.Sprintf(`
global: {scrape_interval: %v, evaluation_interval: %[1]v}
rule_files: [documented.yaml, fast.yaml]
scrape_configs: [{job_name: all, file_sd_configs: [{files: ["*.json"], refresh_interval: 1s}]}]
`, scrapeInterval))
	server := rig.Command(t, program, "--config.file", "prometheus.yaml", "--web.listen-address", p.address).In(p.dir).Start()
	server.Await(server.Stderr, "Server is ready")
	return p
}

// freeAddress is for a server that does not say which port it got.
func freeAddress(t *testing.T) string {
	t.Helper()
	syscall.ForkLock.RLock() // A child forked meanwhile would keep the port for a moment.
	defer syscall.ForkLock.RUnlock()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	rig.Must(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

func (p *alertServer) write(t *testing.T, name, content string) {
	t.Helper()
	draft := filepath.Join(p.dir, name+".new")
	rig.Must(t, os.WriteFile(draft, []byte(content), 0o600))
	rig.Must(t, os.Rename(draft, filepath.Join(p.dir, name)))
}

// query returns the labels of each series that an expression gives now.
func (p *alertServer) query(t *testing.T, format string, args ...any) (all []map[string]string) {
	t.Helper()
	address := "http://" + p.address + "/api/v1/query?query=" + url.QueryEscape(fmt.Sprintf(format, args...))
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
	rig.Must(t, err)
	response, err := http.DefaultClient.Do(request)
	rig.Must(t, err)
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct {
			Result []struct{ Metric map[string]string }
		}
	}
	rig.Must(t, json.NewDecoder(response.Body).Decode(&answer))
	testkit.Equal(t, answer.Error, "")
	for _, series := range answer.Data.Result {
		all = append(all, series.Metric)
	}
	return all
}

// An alertTrial is one test's view of one rule: the alerts for the job of its name.
type alertTrial struct {
	*testing.T
	prometheus *alertServer
	rule       alertRule
}

// scrape adds a target, or replaces the one of the same instance, and waits for
// its first samples.
func (a alertTrial) scrape(instance, address string, labels ...map[string]string) {
	a.Helper()
	all := map[string]string{"job": a.Name(), "instance": instance, "pod": instance}
	for _, more := range labels {
		maps.Copy(all, more)
	}
	targets, err := json.Marshal([]map[string]any{{"targets": []string{address}, "labels": all}})
	rig.Must(a, err)
	a.prometheus.write(a.T, url.PathEscape(a.Name())+instance+".json", string(targets))
	rig.Await(a, func() error {
		if a.prometheus.query(a.T, `sum_over_time(up{job=%q,instance=%q}[5s]) >= 3`, a.Name(), instance) == nil {
			return fmt.Errorf("%s is not scraped", instance)
		}
		return nil
	})
}

// fires waits until one alert fires, with all the labels that its summary names,
// and for which the selectors hold.
func (a alertTrial) fires(selectors ...string) {
	a.Helper()
	for _, label := range regexp.MustCompile(`\$labels\.(\w+)`).FindAllStringSubmatch(a.rule.Annotations["summary"], -1) {
		selectors = append(selectors, label[1]+`!=""`)
	}
	alerts := fmt.Sprintf(`ALERTS{alertname=%q,job=%q`, a.rule.Alert, a.Name())
	rig.Await(a, func() error {
		all := a.prometheus.query(a.T, `%s}`, alerts)
		if len(all) != 1 || a.prometheus.query(a.T, `%s,alertstate="firing",%s}`, alerts, strings.Join(selectors, ",")) == nil {
			return fmt.Errorf("want one alert that fires with %v, got %v", selectors, all)
		}
		return nil
	})
}

// isSilent waits until the rule has found nothing four times in a row, while the
// job was scraped.
func (a alertTrial) isSilent() {
	a.Helper()
	rig.Await(a, func() error {
		found := a.prometheus.query(a.T, `last_over_time(ALERTS{alertname=~%q,job=%q}[%v]) or absent(sum_over_time(up{job=%[2]q}[%[3]v]) >= 3)`,
			a.rule.Alert, a.Name(), 4*scrapeInterval)
		if found != nil {
			return fmt.Errorf("not silent, or not scraped: %v", found)
		}
		return nil
	})
}
