package sink

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"net/http"
	"net/textproto"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/internal/testkit"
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
		testkit.Must(t, h.Write(&sent))
		sent.WriteString("\r\n")
		got, err := textproto.NewReader(bufio.NewReader(&sent)).ReadMIMEHeader()
		if err != nil || len(h) == 0 || !reflect.DeepEqual(http.Header(got), h) || slices.ContainsFunc(reserved, func(name string) bool { return got.Get(name) != "" }) {
			t.Fatalf("%q arrives as %q, %v", h, got, err)
		}
	})
}

func FuzzSecrets(f *testing.F) {
	f.Add(bytes.Repeat([]byte{0xfb}, minKeySize+1), "whsec_short")
	f.Fuzz(func(t *testing.T, key []byte, text string) {
		secret := base64.StdEncoding.EncodeToString(key)
		got, err := ParseSecrets("# old\r\n whsec_" + secret + "\r\n\n" + strings.TrimRight(secret, "="))
		if (err == nil) != (len(key) >= minKeySize) || err == nil && !reflect.DeepEqual(got, [][]byte{key, key}) {
			t.Fatalf("%x was read as %x, %v", key, got, err)
		}
		keys, err := ParseSecrets(text)
		if err == nil && len(keys) == 0 || slices.ContainsFunc(keys, func(key []byte) bool { return len(key) < minKeySize }) {
			t.Fatalf("%q was read as %x", text, keys)
		}
	})
}
