package manual_test

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/common/model"
	promql "github.com/prometheus/prometheus/promql/parser"
	"sigs.k8s.io/yaml"

	"github.com/steadywatch/steadywatch/test/rig"
)

// alertsOnRealSeries parses the rules with Prometheus's parser, and looks for what
// each selects in the metrics of a leader.
func alertsOnRealSeries(r *reader, s sample) {
	var file struct {
		Groups []struct {
			Name  string
			Rules []struct {
				Alert, Expr         string
				For                 model.Duration
				Labels, Annotations map[string]string
			}
		}
	}
	rig.Must(r.t, yaml.UnmarshalStrict([]byte(s.text), &file))

	address := r.address(":8080")
	follow := r.start("steadywatch follow pods --leader-elect pods --state none --show-synced --listen :8080")
	r.prints(follow, "SYNCED")
	status, metrics := r.get(address + "/metrics")
	if status != http.StatusOK {
		r.t.Fatal(metrics)
	}
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			expr, err := promql.NewParser(promql.Options{}).ParseExpr(rule.Expr)
			rig.Must(r.t, err)
			for _, selector := range promql.ExtractSelectors(expr) {
				var needs []string
				for _, matcher := range selector {
					if matcher.Name == model.MetricNameLabel {
						needs = append(needs, matcher.Value+"{")
					} else {
						needs = append(needs, matcher.String())
					}
				}
				for _, label := range regexp.MustCompile(`\$labels\.(\w+)`).FindAllStringSubmatch(rule.Annotations["summary"], -1) {
					needs = append(needs, label[1]+"=")
				}
				if !hasLineWithAll(metrics, needs) {
					r.t.Errorf("%s: no series has %q", rule.Alert, needs)
				}
			}
		}
	}
}

func hasLineWithAll(text string, parts []string) bool {
	for line := range strings.Lines(text) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			return true
		}
	}
	return false
}
