package cli

import (
	"bytes"
	"crypto/ed25519"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
)

const (
	seed    = "SUAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAEQ" // of 32 zero bytes
	userJWT = "e30.e30.c2ln"

	keyBlock = "-----BEGIN USER NKEY SEED-----\n" + seed + "\n------END USER NKEY SEED------\n\n"
	jwtBlock = "-----BEGIN NATS USER JWT-----\n" + userJWT + "\n------END NATS USER JWT------\n\n"
)

func tempFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAKeyIsNeverTakenForTheJWT(t *testing.T) {
	for text, usable := range map[string]bool{jwtBlock + keyBlock: true, seed + "\n": false, keyBlock: false} {
		flags := natsFlags{creds: tempFile(t, text)}
		if err := flags.load(); (err == nil) != usable || err != nil && strings.Contains(err.Error(), seed) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestCredentialsAreReadHoweverTheyWereSaved(t *testing.T) {
	const text, nonce = jwtBlock + keyBlock, "nonce"
	want := ed25519.Sign(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), []byte(nonce))
	for name, saved := range map[string]string{
		"CRLF and a BOM":  "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(text, "\n", "\r"),
		"trailing blanks": strings.ReplaceAll(text, "\n", " \t\n"),
		"UTF-16":          "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00",
	} {
		var o nats.Options
		if err := signingWith(tempFile(t, saved))(&o); err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		token, _ := o.UserJWT()
		if signature, err := o.SignatureCB([]byte(nonce)); token != userJWT || !bytes.Equal(signature, want) {
			t.Errorf("%s: got %q, signed %x, with %v", name, token, signature, err)
		}
	}
}
