package controlplane

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
)

// AdmitServiceAccounts is a flag that gives Pods their tokens. It is off by default, since
// no controller makes the default account that it wants for a Pod.
const AdmitServiceAccounts = "--enable-admission-plugins=ServiceAccount"

// An idle machine needs about 3 s. The rest is for a busy one.
const startTimeout = 3 * time.Minute

// apiserver is a kube-apiserver whose address and credentials outlast its process.
type apiserver struct {
	binary string
	dir    string
	flags  []string
	port   port
	admin  *rest.Config

	process *Process // nil while stopped
}

func newAPIServer(binary, dir, etcdURL string, extraFlags []string) (*apiserver, error) {
	chain, key, err := cert.GenerateSelfSignedCertKey(loopback, nil, []string{"localhost"})
	if err != nil {
		return nil, err
	}
	token := rand.Text()
	for name, content := range map[string][]byte{
		"tls.crt":    chain,
		"tls.key":    key,
		"tokens.csv": []byte(token + ",admin,admin,system:masters\n"),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			return nil, err
		}
	}
	port, err := reservePort()
	if err != nil {
		return nil, err
	}

	flags := []string{
		"--etcd-servers=" + etcdURL,
		"--bind-address=" + loopback,
		"--secure-port=" + strconv.Itoa(port.number),
		"--permit-port-sharing",
		// Left to itself it looks for a default route, which a sandbox may lack.
		// A loopback address is accepted only while no Endpoints are published.
		"--advertise-address=" + loopback,
		"--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=10.0.0.0/16",
		"--tls-cert-file=tls.crt",
		"--tls-private-key-file=tls.key",
		"--token-auth-file=tokens.csv",
		"--authorization-mode=RBAC",
		"--service-account-issuer=https://" + port.address(),
		"--service-account-key-file=tls.key", // Any private key can sign the tokens.
		"--service-account-signing-key-file=tls.key",
	}
	if !slices.Contains(extraFlags, AdmitServiceAccounts) {
		flags = append(flags, "--disable-admission-plugins=ServiceAccount")
	}
	return &apiserver{
		binary: binary,
		dir:    dir,
		flags:  append(flags, extraFlags...),
		port:   port,
		admin: &rest.Config{
			Host:            "https://" + port.address(),
			BearerToken:     token,
			TLSClientConfig: rest.TLSClientConfig{CAData: chain},
			QPS:             -1,
		},
	}, nil
}

func (a *apiserver) start(ctx context.Context) error {
	if a.process != nil {
		return errors.New("kube-apiserver is already running")
	}
	log, err := os.Create(filepath.Join(a.dir, "kube-apiserver-"+strconv.Itoa(a.port.number)+".log"))
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := exec.CommandContext(context.WithoutCancel(ctx), a.binary, a.flags...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = a.dir, log, log
	if a.process, err = StartProcess(cmd); err != nil {
		return err
	}
	if err := a.awaitReady(ctx); err != nil {
		a.stop()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		text, _ := os.ReadFile(log.Name())
		return fmt.Errorf("kube-apiserver did not become ready: %w; its log ends:\n%s", err, text[max(0, len(text)-4096):])
	}
	return nil
}

func (a *apiserver) awaitReady(ctx context.Context) error {
	client := discovery.NewDiscoveryClientForConfigOrDie(a.admin)
	answers := func(ctx context.Context, path string) bool {
		return client.RESTClient().Get().AbsPath(path).MaxRetries(0).Do(ctx).Error() == nil
	}

	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return poll(ctx, func(ctx context.Context) (bool, error) {
		select {
		case <-a.process.Done():
			return false, fmt.Errorf("it ended with %s", a.process.cmd.ProcessState)
		default:
			// The default namespace may come a moment after readiness.
			return answers(ctx, "/readyz") && answers(ctx, "/api/v1/namespaces/default"), nil
		}
	})
}

// stop kills the process, because a graceful shutdown waits up to a minute for
// open watches.
func (a *apiserver) stop() {
	if a.process != nil {
		a.process.Kill()
		a.process = nil
	}
}
