package command_test

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/steadywatch/steadywatch/test/natsbed"
	"github.com/steadywatch/steadywatch/test/rig"
)

func save(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	rig.Must(t, os.WriteFile(path, data, 0o600))
	return path
}

// requireCredentials returns a setting for the server, and a user's file.
func requireCredentials(t *testing.T) (func(*server.Options), string) {
	t.Helper()
	key := func(create func() (nkeys.KeyPair, error)) (nkeys.KeyPair, string) {
		pair, err := create()
		rig.Must(t, err)
		public, err := pair.PublicKey()
		rig.Must(t, err)
		return pair, public
	}
	sign := func(claims jwt.Claims, by nkeys.KeyPair) string {
		token, err := claims.Encode(by)
		rig.Must(t, err)
		return token
	}
	operator, operatorID := key(nkeys.CreateOperator)
	_, systemID := key(nkeys.CreateAccount)
	account, accountID := key(nkeys.CreateAccount)
	user, userID := key(nkeys.CreateUser)
	claims, accounts := jwt.NewAccountClaims(accountID), new(server.MemAccResolver)
	claims.Limits.DiskStorage = jwt.NoLimit
	rig.Must(t, accounts.Store(accountID, sign(claims, operator)))
	rig.Must(t, accounts.Store(systemID, sign(jwt.NewAccountClaims(systemID), operator)))
	seed, err := user.Seed()
	rig.Must(t, err)
	creds, err := jwt.FormatUserConfig(sign(jwt.NewUserClaims(userID), account), seed)
	rig.Must(t, err)
	return func(o *server.Options) {
		o.TrustedKeys, o.AccountResolver, o.SystemAccount = []string{operatorID}, accounts, systemID
	}, save(t, creds)
}

// requireTLS makes the server ask for a client certificate. One pair serves both sides.
func requireTLS(t *testing.T) (_ func(*server.Options), certFile, keyFile string) {
	t.Helper()
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	rig.Must(t, err)
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	rig.Must(t, err)
	return func(o *server.Options) {
		o.TLSTimeout, o.AuthTimeout = rig.Timeout.Seconds(), rig.Timeout.Seconds()
		o.TLSConfig = &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert}
	}, save(t, certPEM), save(t, keyPEM)
}

func TestTheCommandWaitsForNATSAndResumesFromIt(t *testing.T) {
	t.Parallel()
	withCredentials, creds := requireCredentials(t)
	withTLS, certFile, keyFile := requireTLS(t)
	bed, namespace := natsbed.Start(t, 1, withCredentials, withTLS), cluster.Namespace(t)
	secrets := cluster.Client.CoreV1().Secrets(namespace)
	create := func(name string) {
		_, err := secrets.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		rig.Must(t, err)
	}
	follow := func(flags ...string) *rig.Process {
		return rig.Command(t, executable, append([]string{
			"follow", "secrets", "--kubeconfig", cluster.Kubeconfig(), "-n", namespace, "--nats", bed.URL(), "--state", bed.URL() + "/job",
			"--secret-values=omit", "--nats-creds", creds, "--nats-tlsca", certFile, "--nats-tlscert", certFile, "--nats-tlskey", keyFile,
		}, flags...)...).Start()
	}

	create("a")
	bed.Nodes[0].Stop()
	p := follow()
	p.Await(p.Stderr, "cannot open the state")
	p.Signal(syscall.SIGTERM).Exits(0)

	p = follow("--exit-on-sync", "--timeout=1m")
	p.Await(p.Stderr, "cannot open the state")
	bed.Nodes[0].Start()
	p.Exits(0)

	// Only a run that resumes can know of the deletion.
	rig.Must(t, secrets.Delete(t.Context(), "a", metav1.DeleteOptions{}))
	create("b")
	follow("--exit-after=2", "--timeout=1m").Exits(0)

	var got []string
	js := bed.JetStream(nats.UserCredentials(creds), nats.RootCAs(certFile), nats.ClientCert(certFile, keyFile))
	for _, m := range messages(t, streamOf(t, js, "STEADYWATCH")) {
		got = append(got, strings.TrimPrefix(m.Subject, "steadywatch.secrets."+namespace+".")+" "+strings.Split(string(m.Data), `"`)[3])
	}
	if diff := cmp.Diff([]string{"a ADDED", "a DELETED", "b ADDED"}, got); diff != "" {
		t.Errorf("the stream (-want +got):\n%s", diff)
	}
}
