package localtls

import (
	"bytes"
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// verify checks what the strictest clients do: rustls refuses an authority as the server's
// certificate, and Python one that does not name its authority's key.
func verify(t *testing.T, c *Credentials, authority []byte, host string) error {
	t.Helper()
	leaf, roots := testkit.Value(x509.ParseCertificate(c.TLSConfig().Certificates[0].Certificate[0])), x509.NewCertPool()
	if leaf.IsCA || len(leaf.AuthorityKeyId) == 0 || leaf.Subject.String() == leaf.Issuer.String() {
		t.Error("the server's certificate is no proper leaf")
	}
	roots.AppendCertsFromPEM(authority)
	_, err := leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host, CurrentTime: leaf.NotBefore.Add(48 * time.Hour)})
	return err
}

func TestCertificateIsForLoopbackAndTheServiceOnly(t *testing.T) {
	c := testkit.Value(New())
	for host, want := range map[string]bool{
		"localhost": true, "127.0.0.1": true, "::1": true, "kubernetes.default.svc": true, "vault.default.svc": false, "10.0.0.1": false,
	} {
		if err := verify(t, c, c.Config("").CAData, host); (err == nil) != want {
			t.Errorf("%s gave %v", host, err)
		}
	}
}

func TestStoredKeyCannotSignForAnotherHost(t *testing.T) {
	c, path := testkit.Value(New()), filepath.Join(t.TempDir(), secretsFile)
	testkit.Must(t, c.save(path))
	authority, stored := testkit.Value(x509.ParseCertificate(c.authority)), testkit.Value(load(path)).certificate
	if stored.Leaf.IsCA || bytes.Equal(stored.Leaf.RawSubjectPublicKeyInfo, authority.RawSubjectPublicKeyInfo) {
		t.Error("the stored key is that of an authority")
	}
}

func TestLoadRefusesAnExpiredCertificate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), secretsFile)
		testkit.Must(t, testkit.Value(New()).save(path))
		time.Sleep(time.Until(time.Now().AddDate(10, 0, -1)))
		testkit.Value(load(path))
		time.Sleep(48 * time.Hour)
		if _, err := load(path); err == nil || !strings.Contains(err.Error(), "expired on 2010-01-01; delete it") {
			t.Errorf("got %v", err)
		}
	})
}

// The first release's "steadywatch proxy --dir" wrote testdata/released.
func TestDirectoryOfTheFirstReleaseServesItsClients(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // In its time, that certificate has not expired.
		dir := t.TempDir()
		testkit.Must(t, os.CopyFS(dir, os.DirFS("testdata/released")))
		held := testkit.Value(clientcmd.BuildConfigFromFlags("", filepath.Join(dir, kubeconfigFile)))
		for range 2 {
			s := testkit.Value(Open(t.Context(), dir, ""))
			testkit.Value(s.Publish(Context{Name: "mine", Cluster: "mine"}))
			s.Close()
			testkit.Must(t, verify(t, s.Credentials, held.CAData, "127.0.0.1"))
			if s.token != held.BearerToken {
				t.Error("the token has changed")
			}
		}
		if testkit.Read(t, filepath.Join(dir, secretsFile)) != testkit.Read(t, "testdata/released/"+secretsFile) {
			t.Error("the secrets were rewritten")
		}
	})
}
