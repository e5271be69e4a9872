//go:build linux

package main

import (
	"cmp"
	"fmt"
	"io"
	"log"
	"maps"
	"slices"
	"strings"
)

// An input is a resource, and what the features read of it.
type input struct {
	objects int
	path    string
	when    string // true until an object has changed
	small   string // a value that changes with it
	whole   string // the same, and most of the object
	fields  string // a template of jsonpath
}

const isReady = `object.status.conditions.exists(c, c.type == "Ready" && c.status == "True")`

var inputs = map[string]input{
	"pods": {
		10_000, "/api/v1/pods", isReady, `object.spec.containers.map(c, c.image)`, `object.spec`,
		`{.status.phase} {.spec.containers[*].image}`, // In a watch, kubectl fails at the second range.
	},
	"widgets": {
		10_000, "/apis/example.com/v1/widgets", isReady, `object.status.conditions`, `object.spec`,
		`{.status.conditions[?(@.type=="Ready")].status}`,
	},
	"leases": {
		40_000, "/apis/coordination.k8s.io/v1/leases", `object.spec.leaseDurationSeconds < 30`, `object.spec.holderIdentity`, `object.spec`,
		`{.spec.holderIdentity}`,
	},
	"secrets": {100, "/api/v1/secrets", `!has(object.data.next)`, `object.data.next`, `object.data`, `{.type} {.data.next}`},
}

// A feature is a command, and how many times its peer's CPU it should take at most.
// Its words are split before [launcher.expand] sees them.
type feature struct {
	command string
	peer    string
	most    float64
}

const (
	follow = "steadywatch follow $resource -A --kubeconfig=$kubeconfig "
	remote = follow + "--secret-values=send "
	limit  = "limit $kubeconfig $path "

	// Without --chunk-size=0 it would print a page as one event.
	kubectl = "kubectl get $resource -A -w --chunk-size=0 --kubeconfig=$kubeconfig --cache-dir=$cache "
)

var features = withOptions(map[string]feature{
	"json":     {follow + "-o=json --show-synced", "kubectl-json", 1.0 / 20},
	"name":     {follow + "-o=name", "kubectl-name", 1.0 / 20},
	"jsonpath": {follow + "-o=jsonpath=$template", "kubectl-jsonpath", 1.0 / 20},
	"table":    {follow + "-o=table", "kubectl-table", 1.0 / 10},
	"diff":     {follow + "-o=diff", "kubectl-json", 1.0 / 10}, // with kubectl, another program would still have to compare

	"kubectl-json":     {command: kubectl + "-o=json --output-watch-events --show-managed-fields"},
	"kubectl-name":     {command: kubectl + "-o=name"},
	"kubectl-jsonpath": {command: kubectl + "-o=jsonpath=$template"},
	"kubectl-table":    {command: kubectl + "-o=custom-columns=NAME:.metadata.name,STATUS:.status.phase"},

	"exec":       {follow + "--exec=cat", "limit-exec", 2},
	"webhook":    {remote + "--webhook=$webhook", "limit-webhook", 2},
	"nats":       {remote + "--nats=$nats", "limit-nats", 2},
	"body-text":  {remote + `--nats=$nats --body={"text":event.name+":"+object.metadata.creationTimestamp}`, "nats", 2},
	"body-whole": {remote + `--nats=$nats --body={"type":type,"object":object}`, "nats", 2},

	"limit-exec":    {command: limit + "exec cat"},
	"limit-webhook": {command: limit + "webhook $webhook"},
	"limit-nats":    {command: limit + "nats $nats"},

	// follow makes a streaming list, and kubectl a plain one.
	"proxy>name":         {peer: "reverse-proxy>name", most: 2},
	"proxy>kubectl-name": {peer: "reverse-proxy>kubectl-name", most: 2},
})

// withOptions adds each filter and state option to the cheapest format, and to the most used.
func withOptions(all map[string]feature) map[string]feature {
	for name, flags := range map[string]string{
		"when":            "--when=$when",
		"on-change":       "--on-change=$small",
		"on-change-whole": "--on-change=$whole",
		"filter":          `--filter=type!="DELETED"&&object.metadata.labels.team!="infra"`,
		"filter-old":      "--filter=$differs",
		"keep":            "--keep-objects",
		"state":           "--state=$dir",
		"state-nats":      "--state=$nats/state",
		"keep-state":      "--keep-objects --state=$dir",
	} {
		for _, base := range []string{"name", "json"} {
			all[base+"+"+name] = feature{all[base].command + " " + flags, base, 2}
		}
	}
	return all
}

// planFor has each object change twice, and so end as it began. kubectl's changes
// all cost the same, and take long.
func planFor(name, resource string) plan {
	objects := inputs[resource].objects
	switch {
	case strings.Contains(name, ">kubectl"):
		return plan{resource: resource, objects: objects / 2, churn: objects / 5}
	case strings.Contains(name, "kubectl"):
		return plan{resource: resource, objects: objects, churn: objects / 5}
	case strings.Contains(name, "exec"):
		objects = min(objects, 200)
	case strings.Contains(name, "webhook"):
		objects = min(objects, 4000)
	}
	return plan{resource: resource, objects: objects, churn: 2 * objects}
}

// rankFeatures measures each feature with its peer next to it, and prints the worst first.
func (b *bench) rankFeatures(w io.Writer) error {
	var ranked []target
	for _, resource := range slices.Sorted(maps.Keys(inputs)) {
		ranked = append(ranked, b.chosen(resource, features, bulk)...)
	}
	ranked = append(ranked, b.chosen(startUp, starts, []string{"fill"})...)

	all := results{}
	for round := range b.rounds {
		log.Printf("round %d", round+1)
		for _, t := range ranked {
			for _, key := range []string{t.peer, t.client} {
				if len(all[key]["fill"]) > round {
					continue
				}
				f, err := b.tryFeature(key)
				if err != nil {
					return fmt.Errorf("%s: %w", key, err)
				}
				all.add(key, f)
			}
		}
	}

	distance := func(t target) (worst float64) {
		for _, name := range t.figures {
			worst = max(worst, all[t.client][name].over(all[t.peer][name]).median()/cmp.Or(t.most, 1/t.least))
		}
		return worst
	}
	slices.SortStableFunc(ranked, func(a, b target) int { return cmp.Compare(distance(b), distance(a)) })
	row(w, "\n| Input and feature", "Fill µs", "Churn µs", "Beside", "Target", "Measured", "")
	row(w, "|---", "--:", "--:", "---", "--:", "---", "---")
	for _, t := range ranked {
		row(w, "| "+t.client, append([]string{all[t.client]["fill"].String(), all[t.client]["churn"].String(), t.job}, t.judge(all)...)...)
	}
	return nil
}

// chosen returns the targets of the features that -only leaves, by the key "INPUT/FEATURE".
func (b *bench) chosen(input string, features map[string]feature, figures []string) (targets []target) {
	for _, name := range slices.Sorted(maps.Keys(features)) {
		f := features[name]
		t := target{job: "CPU over that of " + f.peer, client: input + "/" + name, peer: input + "/" + f.peer, figures: figures, most: f.most}
		if f.most <= 1 {
			t.job, t.least, t.most = "less CPU than "+f.peer, 1/f.most, 0
		}
		if f.peer != "" && b.only.MatchString(t.client) {
			targets = append(targets, t)
		}
	}
	return targets
}

func (b *bench) tryFeature(key string) (figures, error) {
	input, name, _ := strings.Cut(key, "/")
	if input == startUp {
		return b.timeStart(starts[name].command)
	}
	return b.replay(name, planFor(name, input))
}
