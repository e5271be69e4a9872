package nats

import (
	"net/url"
	"strings"
	"testing"

	natsgo "github.com/nats-io/nats.go"
)

func FuzzAddress(f *testing.F) {
	f.Add("nats://a:4222, tls://u:p@[::1]/bucket", "p@ss,/word")
	f.Add("nats://[fe80::1%25eth0]:4222", "")
	f.Add("nats://[::%25\x97]", "") // a zone that has no escape
	f.Fuzz(func(t *testing.T, text, password string) {
		// What is printed is also what nats.go gets, and parses again.
		if a, _, err := ParseAddress(text); err == nil {
			if again, path, err := ParseAddress(a.String()); err != nil || again.String() != a.String() || again.user != nil || path != "" {
				t.Fatalf("%q prints as %q, which reads as %q, %v", text, a, again, err)
			}
		}

		escaped := strings.ReplaceAll(url.UserPassword("user", password).String(), ",", "%2C")
		a, path, err := ParseAddress("tls://" + escaped + "@host:1/bucket")
		var options natsgo.Options
		if err != nil || a.login()(&options) != nil || options.Password != password || a.String() != "tls://host:1" || path != "bucket" {
			t.Fatalf("with the password %q: got %q, %q, %q, %v", password, a, options.Password, path, err)
		}
	})
}
