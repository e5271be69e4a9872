package recipes_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/test/controlplane"
)

func TestSeeWhatChanges(t *testing.T) {
	t.Parallel()
	r := load(t, "See what changes")
	kubectl, err := controlplane.Kubectl(t.Context())
	must(t, err)
	r.env = append(r.env, "KUBECTL="+kubectl)
	apply := func(labels, password string) {
		secret := fmt.Sprintf(`{"apiVersion":"v1","kind":"Secret","metadata":{"name":"db","labels":%s},"stringData":{"password":%q}}`, labels, password)
		r.output(`echo '` + secret + `' | "$KUBECTL" apply --validate=false -f - -n ` + r.namespace)
	}
	contentOf := func(file string) func() string {
		clock := regexp.MustCompile(`(?m)^\d\d:\d\d:\d\d`)
		return func() string {
			text := r.output("touch " + file + "; cat " + file)
			return strings.ReplaceAll(clock.ReplaceAllString(text, "09:14:31"), r.namespace, "shop")
		}
	}

	apply(`{"app":"db"}`, "hunter1")
	r.background("exec " + r.commands[0] + " >diff")
	r.background("exec " + r.commands[1] + " >ours")
	r.background(strings.Replace(r.commands[1], "steadywatch follow", `exec "$KUBECTL" get -w`, 1) + " >kubectl")
	expect := func(diff, fields string) {
		eventually(t, diff, contentOf("diff"))
		eventually(t, fields, contentOf("ours"))
		eventually(t, fields, contentOf("kubectl"))
	}
	const added, first = "09:14:31  ADDED (initial)  secrets  shop/db", `db {"app":"db"}`
	expect(added, first)

	apply(`{"app":"db","rotated":"yes"}`, "hunter2")
	sample := regexp.MustCompile(`(?m)(^    .*\n)+`).FindString(r.text)
	expect(added+strings.ReplaceAll("\n"+strings.TrimSuffix(sample, "\n"), "\n    ", "\n"), first+"\n"+`db {"app":"db","rotated":"yes"}`)
}
