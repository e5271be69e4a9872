package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // the auth providers that kubectl has
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// connection is kubectl's connection flags, and its rules for the kubeconfig.
type connection struct {
	flags *genericclioptions.ConfigFlags
}

func newConnection() *connection {
	// kubectl takes a missing server to mean localhost:8080. Here that would be
	// retried for ever, and it hides the in-cluster default as soon as any flag
	// is given. cli-runtime offers no other way to turn it off.
	clientcmd.ClusterDefaults = clientcmdapi.Cluster{}

	flags := genericclioptions.NewConfigFlags(true)
	flags.Namespace = nil // -n belongs to the commands: follow takes several
	return &connection{flags: flags}
}

func (c *connection) addFlags(flags *pflag.FlagSet) {
	c.flags.AddFlags(flags)
	// These are accepted so that a kubectl command line works as it is.
	flags.Lookup("cache-dir").Hidden = true
	flags.Lookup("request-timeout").Usage = "Accepted and ignored: it would cut watches, and --max-silence bounds every request"
}

// load returns the config and the default namespace. It reads every file that
// the config names, so that a mistake fails now and is not retried.
func (c *connection) load() (cfg *rest.Config, namespace string, err error) {
	if _, err := clientcmd.ParseTimeout(*c.flags.Timeout); err != nil {
		return nil, "", usagef("--request-timeout: %w", err)
	}
	loader := c.flags.ToRawKubeConfigLoader()
	cfg, err = loader.ClientConfig()
	if err != nil {
		if why := c.whyNoServer(loader); why != nil {
			return nil, "", why
		}
	}
	if err == nil {
		namespace, _, err = loader.Namespace()
	}
	if err == nil {
		err = cmp.Or(checkConfig(cfg), c.checkUser(loader, cfg))
	}
	if err != nil {
		return nil, "", fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	if user := *c.flags.Impersonate; user != "" && cfg.Impersonate.UserName != user {
		// client-go drops it from an in-cluster config, without a word.
		return nil, "", errors.New("--as needs a kubeconfig: it does not apply to the pod's own service account")
	}
	cfg.Timeout = 0
	cfg.UserAgent = "steadywatch/" + version()
	return cfg, namespace, nil
}

// whyNoServer tells apart the mistakes that client-go reports as an empty
// configuration. It returns nil if the mistake lies elsewhere.
func (c *connection) whyNoServer(loader clientcmd.ClientConfig) error {
	raw, err := loader.RawConfig()
	if err != nil || *c.flags.APIServer != "" {
		return nil //nolint:nilerr // The caller has that error already.
	}
	files := strings.Join(loader.ConfigAccess().GetLoadingPrecedence(), ", ")
	name := cmp.Or(*c.flags.Context, raw.CurrentContext)
	switch {
	case len(raw.Clusters) == 0 && len(raw.Contexts) == 0:
		return fmt.Errorf("no kubeconfig: found no cluster in %s; set KUBECONFIG, pass --kubeconfig, or run in a pod with a service account", files)
	case name == "":
		return fmt.Errorf("the kubeconfig %s has no current context; pass --context", files)
	case raw.Contexts[name] == nil:
		return fmt.Errorf("the kubeconfig %s has no context %q", files, name)
	}
	cluster := cmp.Or(*c.flags.ClusterName, raw.Contexts[name].Cluster)
	if raw.Clusters[cluster] == nil || raw.Clusters[cluster].Server == "" {
		return fmt.Errorf("the kubeconfig %s has no server for cluster %q of context %q", files, cluster, name)
	}
	return nil
}

// checkUser refuses a context whose user is not defined, where client-go would
// go on as nobody. Flags may stand in for the user, and plain HTTP needs none.
func (c *connection) checkUser(loader clientcmd.ClientConfig, cfg *rest.Config) error {
	raw, err := loader.RawConfig()
	if err != nil {
		return err
	}
	name := cmp.Or(*c.flags.Context, raw.CurrentContext)
	current := raw.Contexts[name]
	if current == nil || current.AuthInfo == "" || raw.AuthInfos[current.AuthInfo] != nil {
		return nil
	}
	if *c.flags.AuthInfoName != "" || cfg.BearerToken != "" || cfg.CertFile != "" || !rest.IsConfigTransportTLS(*cfg) {
		return nil
	}
	return fmt.Errorf("it has no user %q, which context %q names", current.AuthInfo, name)
}

// checkConfig finds what client-go would find only at the first request.
func checkConfig(cfg *rest.Config) error {
	server, _, err := rest.DefaultServerUrlFor(cfg)
	if err != nil {
		return fmt.Errorf("server: %w", err)
	}
	if server.Scheme != "https" && server.Scheme != "http" {
		return fmt.Errorf("server %q is not an https or http address", server.Redacted())
	}
	if plugin := cfg.ExecProvider; plugin != nil {
		if _, err := exec.LookPath(plugin.Command); err != nil {
			return fmt.Errorf("credential plugin: %w; %s", err, cmp.Or(plugin.InstallHint, "install it"))
		}
	}
	return checkCertificates(cfg)
}

func checkCertificates(cfg *rest.Config) error {
	// A copy takes the files' contents, so that cfg goes on reading the files,
	// which may be replaced while the command runs.
	loaded := rest.CopyConfig(cfg)
	if err := rest.LoadTLSFiles(loaded); err != nil {
		return err
	}
	authority := rest.TLSClientConfig{CAData: loaded.CAData, Insecure: loaded.Insecure}
	if _, err := rest.TLSConfigFor(&rest.Config{TLSClientConfig: authority}); err != nil {
		return fmt.Errorf("certificate authority %s: %w", cmp.Or(cfg.CAFile, "data"), err)
	}
	client := rest.TLSClientConfig{CertData: loaded.CertData, KeyData: loaded.KeyData}
	if _, err := rest.TLSConfigFor(&rest.Config{TLSClientConfig: client}); err != nil {
		return fmt.Errorf("client certificate %s with key %s: %w", cmp.Or(cfg.CertFile, "data"), cmp.Or(cfg.KeyFile, "data"), err)
	}
	return nil
}
