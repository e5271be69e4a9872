package nats

import (
	"net/url"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/rule/output"
)

func TestOverlaps(t *testing.T) {
	for pattern, want := range map[string]bool{
		">": true, "fleet.>": true, "fleet.eu.>": true, "*.*.pods.>": true, "fleet.eu.pods.shop.*": true,
		"fleet": false, "fleet.eu": false, "fleet.*": false, "fleet.us.>": false, "other.>": false,
	} {
		if got := overlaps(pattern, "fleet.eu"); got != want {
			t.Errorf("%s: got %v", pattern, got)
		}
	}
}

func FuzzSubject(f *testing.F) {
	f.Add("deployments", "", "a.b*> _%", "k8s.*._.>")
	f.Add("pods", "shop", "a", "k8s.pods.shop.a.>")
	f.Add("roles", "shop", strings.Repeat(".", 1400), "k8s.roles.shop.*")
	plain := regexp.MustCompile(`^k8s(\.([-A-Za-z0-9%]+(_[0-9a-f]{64})?|_)){3}$`)
	f.Fuzz(func(t *testing.T, resource, namespace, name, pattern string) {
		subject := subjectOf("k8s", &output.Event{Resource: schema.GroupVersionResource{Resource: resource}, Namespace: namespace, Name: name})
		if !plain.MatchString(subject) || len(subject) > maxSubjectLength {
			t.Fatalf("%q is not four plain tokens", subject)
		}
		for i, want := range []string{resource, namespace, name} {
			token, hash, _ := strings.Cut(strings.Split(subject, ".")[i+1], "_")
			if hash != "" {
				want = want[:maxTokenText]
			}
			if got, err := url.PathUnescape(token); err != nil || got != want {
				t.Fatalf("%q does not give back %q", subject, want)
			}
		}

		tokens := strings.Split(pattern, ".")
		for i, token := range tokens {
			switch tokens[i] = regexp.QuoteMeta(token); {
			case token == "*":
				tokens[i] = `[^.]+`
			case token == ">" && i < len(tokens)-1:
				return // A server has no such pattern.
			case token == ">":
				tokens[i] = `.+`
			}
		}
		if want, err := regexp.MatchString(`^`+strings.Join(tokens, `\.`)+`$`, subject); err == nil && matches(pattern, subject) != want {
			t.Fatalf("%q takes %q: want %v", pattern, subject, want)
		}
	})
}
