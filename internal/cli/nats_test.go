package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAKeyIsNeverTakenForTheJWT(t *testing.T) {
	const seed = "SUAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAEQ" // of 32 zero bytes
	block := func(label, text string) string {
		return "-----BEGIN " + label + "-----\n" + text + "\n------END " + label + "------\n\n"
	}
	key, token := block("USER NKEY SEED", seed), block("NATS USER JWT", "e30.e30.c2ln")
	for text, usable := range map[string]bool{token + key: true, seed + "\n": false, key: false} {
		flags := natsFlags{creds: filepath.Join(t.TempDir(), "creds")}
		if err := os.WriteFile(flags.creds, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := flags.load(); (err == nil) != usable || err != nil && strings.Contains(err.Error(), seed) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
