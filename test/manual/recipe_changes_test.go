package manual_test

import (
	"fmt"
	"strings"
)

func showsWhatChanges(r *reader, s sample) {
	apply := func(labels, password string) {
		secret := fmt.Sprintf(`{"apiVersion":"v1","kind":"Secret","metadata":{"name":"db","labels":%s},"stringData":{"password":%q}}`, labels, password)
		r.output(`echo '` + secret + `' | kubectl apply --validate=false -f -`)
	}
	apply(`{"app":"db"}`, "hunter1")
	diff, ours := r.start(s.text), r.start(r.with[0].text)
	kubectl := r.start(strings.Replace(r.with[0].text, "steadywatch follow", "kubectl get -w", 1))
	expect := func(fields string) {
		eventually(r.t, fields, ours.Stdout.String)
		eventually(r.t, fields, kubectl.Stdout.String)
	}
	const first = `db {"app":"db"}` + "\n"
	r.prints(diff, "ADDED")
	expect(first)

	apply(`{"app":"db","rotated":"yes"}`, "hunter2")
	r.shows(s.shows, diff.Stdout.String)
	expect(first + `db {"app":"db","rotated":"yes"}` + "\n")
}
