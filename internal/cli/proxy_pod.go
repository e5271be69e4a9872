package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube"
	"github.com/steadywatch/steadywatch/internal/proxy"
	"github.com/steadywatch/steadywatch/internal/support/localtls"
)

// podFlags are for a proxy whose clients use the in-cluster configuration.
type podFlags struct {
	copyDir        string // empty if the mode is off
	accountDir     string
	serviceAddress string
}

func (f *podFlags) on() bool { return f.copyDir != "" }

func (f *podFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.copyDir, "in-cluster", "", "Pass on each client's own token, and keep a copy of the service account, which also trusts the proxy, in this `directory`")
	flags.StringVar(&f.accountDir, "service-account-dir", localtls.AccountDir, "With --in-cluster, read the service account from this `directory`")
	flags.StringVar(&f.serviceAddress, "service-address", "", "With --in-cluster, also serve on this loopback `address`, for clients that dial kubernetes.default.svc")
}

func (f *podFlags) check(flags *pflag.FlagSet, dir string) error {
	if err := refuseEmpty(flags, "in-cluster", "service-account-dir", "service-address"); err != nil {
		return err
	}
	switch {
	case !f.on() && (flags.Changed("service-account-dir") || flags.Changed("service-address")):
		return usagef("--service-account-dir and --service-address need --in-cluster")
	case !f.on():
		return nil
	case dir == "":
		return usagef("--in-cluster needs --dir: without it, the programs would not trust the proxy after its restart")
	case isWithin(dir, f.copyDir) || isWithin(f.copyDir, f.accountDir):
		return usagef("--in-cluster needs a directory of its own, outside the service account's and without --dir in it")
	}
	if err := localtls.CheckAddress(f.serviceAddress); f.serviceAddress != "" && err != nil {
		return usagef("--service-address: %w", err)
	}
	return refuseConnectionFlags(flags)
}

// isWithin reports whether path is dir or lies under it. It also knows one volume that is mounted twice.
func isWithin(path, dir string) bool {
	path, _ = filepath.Abs(path) // If there is no working directory, a relative path fails when it is used.
	dir, _ = filepath.Abs(dir)
	dirInfo, _ := os.Stat(dir) // SameFile is false for a directory that is not there yet.
	for last := ""; path != last; last, path = path, filepath.Dir(path) {
		if info, _ := os.Stat(path); path == dir || os.SameFile(info, dirInfo) {
			return true
		}
	}
	return false
}

// refuseConnectionFlags keeps out a client certificate and impersonation, which would apply to
// every caller.
func refuseConnectionFlags(flags *pflag.FlagSet) (err error) {
	connectionFlags := pflag.NewFlagSet("", pflag.ContinueOnError)
	new(connection).addFlags(connectionFlags)
	connectionFlags.VisitAll(func(flag *pflag.Flag) {
		if flags.Changed(flag.Name) {
			err = usagef("--%s does not apply with --in-cluster, where the proxy logs in as the Pod", flag.Name)
		}
	})
	return err
}

// cluster logs in as [rest.InClusterConfig] does, and reads no kubeconfig. It also returns the
// default namespace.
func (f *podFlags) cluster(maxSilence time.Duration) (*steadywatch.Cluster, string, error) {
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return nil, "", errors.New("--in-cluster needs KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT, which the kubelet sets in a Pod")
	}
	dir, err := filepath.Abs(f.accountDir) // The kubeconfig names the token's file.
	config := &rest.Config{
		Host: "https://" + net.JoinHostPort(host, port), UserAgent: userAgent(),
		BearerTokenFile: filepath.Join(dir, localtls.TokenFile),
		TLSClientConfig: rest.TLSClientConfig{CAFile: filepath.Join(dir, localtls.AuthorityFile)},
	}
	if err := cmp.Or(err, checkConfig(config)); err != nil {
		return nil, "", fmt.Errorf("--in-cluster needs the Pod's service account, which automountServiceAccountToken mounts: %w", err)
	}
	namespace, _ := os.ReadFile(filepath.Join(dir, localtls.NamespaceFile)) // A projected volume need not have one.
	cluster, err := steadywatch.NewCluster(config, steadywatch.ClusterOptions{MaxSilence: maxSilence})
	return cluster, strings.TrimSpace(string(namespace)), err
}

// passOnTokens turns the mode on, and writes the programs' files.
func (p *proxyCommand) passOnTokens(server *localtls.Server, healer *proxy.Healer) (*localtls.AccountCopy, error) {
	account, err := server.CopyAccount(p.pod.accountDir, p.pod.copyDir)
	if err != nil {
		return nil, fmt.Errorf("--in-cluster: %w", err)
	}
	healer.PassOnTokens(account.HasHad)
	server.TokenFile = kube.Of(p.cluster).Config.BearerTokenFile
	return account, nil
}

// listenAsService returns the server on --service-address, if there is one. Most clients do not
// need it, so a failure does not end the proxy.
func (p *proxyCommand) listenAsService(ctx context.Context, first *localtls.Server) []*localtls.Server {
	if p.pod.serviceAddress == "" {
		return nil
	}
	second, err := first.Also(ctx, p.pod.serviceAddress)
	if err != nil {
		p.log.Error("cannot listen on the service address; clients that dial kubernetes.default.svc will fail", "error", err)
		return nil
	}
	p.log.Info("listening on the service address", "address", second.Address())
	return []*localtls.Server{second}
}

func (p *proxyCommand) ownUpstreamError() error {
	if p.pod.on() {
		return errors.New("KUBERNETES_SERVICE_HOST points at this proxy itself; in the proxy's container it must be the Service's IP address")
	}
	return errors.New("the kubeconfig points at this proxy itself; give the proxy the cluster's own, with --kubeconfig")
}
