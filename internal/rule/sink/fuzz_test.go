package sink

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"net/http"
	"net/textproto"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/rule/output"
)

// FuzzHeaders sees that a receiver gets just the headers that were accepted.
func FuzzHeaders(f *testing.F) {
	f.Add("# a comment\r\nauthorization : Bearer a:b\rX-A: 1\nX-A:\t2\t3\n")
	f.Add("content-length: 1")
	f.Add("A: \u00a0b\x00")
	f.Fuzz(func(t *testing.T, text string) {
		h := http.Header{}
		if AddHeaders(h, text) != nil {
			return
		}
		var sent bytes.Buffer
		must(t, h.Write(&sent))
		sent.WriteString("\r\n")
		got, err := textproto.NewReader(bufio.NewReader(&sent)).ReadMIMEHeader()
		if err != nil || len(h) == 0 || !reflect.DeepEqual(http.Header(got), h) || slices.ContainsFunc(reserved, func(name string) bool { return got.Get(name) != "" }) {
			t.Fatalf("%q arrives as %q, %v", h, got, err)
		}
	})
}

func FuzzSecrets(f *testing.F) {
	f.Add(bytes.Repeat([]byte{0xfb}, leastKeySize+1), "whsec_short")
	f.Fuzz(func(t *testing.T, key []byte, text string) {
		secret := base64.StdEncoding.EncodeToString(key)
		got, err := ParseSecrets("# old\r\n whsec_" + secret + "\r\n\n" + strings.TrimRight(secret, "="))
		if (err == nil) != (len(key) >= leastKeySize) || err == nil && !reflect.DeepEqual(got, [][]byte{key, key}) {
			t.Fatalf("%x was read as %x, %v", key, got, err)
		}
		keys, err := ParseSecrets(text)
		if err == nil && len(keys) == 0 || slices.ContainsFunc(keys, func(key []byte) bool { return len(key) < leastKeySize }) {
			t.Fatalf("%q was read as %x", text, keys)
		}
	})
}

func FuzzSubject(f *testing.F) {
	f.Add("deployments", "", "a.b*> _%", "k8s.*._.>")
	f.Add("pods", "shop", "a", "k8s.pods.shop.a.>")
	f.Add("roles", "shop", strings.Repeat(".", 1400), "k8s.roles.shop.*")
	plain := regexp.MustCompile(`^k8s(\.([-A-Za-z0-9%]+(_[0-9a-f]{64})?|_)){3}$`)
	f.Fuzz(func(t *testing.T, resource, namespace, name, pattern string) {
		subject := subjectOf("k8s", &output.Event{Resource: schema.GroupVersionResource{Resource: resource}, Namespace: namespace, Name: name})
		if !plain.MatchString(subject) || len(subject) > longestSubject {
			t.Fatalf("%q is not four plain tokens", subject)
		}
		for i, want := range []string{resource, namespace, name} {
			token, hash, _ := strings.Cut(strings.Split(subject, ".")[i+1], "_")
			if hash != "" {
				want = want[:longestText]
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
