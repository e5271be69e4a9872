package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // the auth providers that kubectl has
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/localtls"
)

// connection is kubectl's connection flags, and its rules for the kubeconfig.
// They come from clientcmd, as kubectl's do: cli-runtime would link
// kustomize, and double the memory of an idle process.
//
// So all of these work: merged files, token files, client certificates, impersonation, oidc,
// exec plugins, proxy-url (http, https, socks5), HTTPS_PROXY, tls-server-name, and a server URL
// with a path. A kubeconfig or a token file may have CRLF, a byte order mark or UTF-16.
type connection struct {
	flags      *pflag.FlagSet
	kubeconfig string
	overrides  clientcmd.ConfigOverrides // no ClusterDefaults, which would mean localhost:8080
	userExtra  []string

	// Set by load.
	loaded      entries
	raw         clientcmdapi.Config
	noNamespace bool // the context has none, and no Pod gives one
}

// entries are the names of the kubeconfig's entries in use. None need exist.
type entries struct{ context, cluster, user string }

func (c *connection) addFlags(all *pflag.FlagSet) {
	flags := pflag.NewFlagSet("connection", pflag.ContinueOnError)
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	// -n belongs to the commands, since follow takes several.
	names.ContextOverrideFlags.Namespace.LongName = ""
	// This one and --cache-dir are accepted so that a kubectl command line works as it is.
	names.Timeout.Description = "Accepted and ignored: it would cut watches, and --max-silence bounds every request"
	clientcmd.BindOverrideFlags(&c.overrides, flags, names)

	flags.StringVar(&c.kubeconfig, clientcmd.RecommendedConfigPathFlag, "", "Path to the kubeconfig file")
	flags.StringArrayVar(&c.userExtra, "as-user-extra", nil, "Extra `key=value` of the user to impersonate; repeat it for several")
	flags.String("cache-dir", "", "")
	flags.Lookup("cache-dir").Hidden = true

	c.flags = flags
	all.AddFlagSet(flags)
}

func (c *connection) loader() (clientcmd.ClientConfig, error) {
	if _, err := clientcmd.ParseTimeout(c.overrides.Timeout); err != nil {
		return nil, usagef("--request-timeout: %w", err)
	}
	overrides, extra := c.overrides, map[string][]string{}
	for _, pair := range c.userExtra {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, usagef("--as-user-extra is %q, and must be key=value", pair)
		}
		extra[key] = append(extra[key], value)
		overrides.AuthInfo.ImpersonateUserExtra = extra
	}
	if c.kubeconfig+os.Getenv("KUBECONFIG") == "" && os.Getenv("KUBERNETES_SERVICE_HOST") != "" {
		overrides.ClusterInfo.InsecureSkipTLSVerify = false // client-go would not use the service account. load sets it.
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.DefaultClientConfig = c.kubeconfig, &clientcmd.DefaultClientConfig
	rules.WarnIfAllMissing = false // load says so, and only once.
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &overrides), nil
}

// load returns the config and the default namespace. It reads every file that
// the config names, so that a mistake fails now and is not retried.
func (c *connection) load() (cfg *rest.Config, namespace string, err error) {
	loader, err := c.loader()
	if err != nil {
		return nil, "", err
	}
	cfg, err = loader.ClientConfig()
	if err != nil {
		if why := cmp.Or(c.whyNoServer(loader), c.whyNoProxy(loader)); why != nil {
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
		// Of a name that is there twice, client-go then prints every entry, with its
		// token and key.
		reason, _, _ := strings.Cut(err.Error(), " in list: ")
		return nil, "", errors.New("cannot use the kubeconfig: " + reason)
	}
	if user := c.overrides.AuthInfo.Impersonate; user != "" && cfg.Impersonate.UserName != user {
		// client-go drops it from an in-cluster config, and gives no error.
		return nil, "", errors.New("--as needs a kubeconfig: it does not apply to the pod's own service account")
	}
	c.raw, _ = loader.RawConfig() // checkUser has read it.
	c.loaded = c.chosen(c.raw)
	current := c.raw.Contexts[c.loaded.context]
	c.noNamespace = current != nil && current.Namespace == "" && namespace == metav1.NamespaceDefault
	if c.overrides.ClusterInfo.InsecureSkipTLSVerify {
		cfg.Insecure, cfg.CAFile, cfg.CAData = true, "", nil
	}
	cfg.Timeout = 0
	cfg.UserAgent = userAgent()
	return cfg, namespace, nil
}

func userAgent() string { return "steadywatch/" + version() }

// context returns the loaded context, for the kubeconfig of a program behind a proxy.
func (c *connection) context(namespace string) localtls.Context {
	if c.noNamespace && namespace == metav1.NamespaceDefault {
		namespace = "" // A program may then choose one itself.
	}
	return localtls.Context{Name: c.loaded.context, Cluster: c.loaded.cluster, User: c.loaded.user, Namespace: namespace, Source: c.raw}
}

func (c *connection) chosen(raw clientcmdapi.Config) entries {
	name := cmp.Or(c.overrides.CurrentContext, raw.CurrentContext)
	current, flags := cmp.Or(raw.Contexts[name], new(clientcmdapi.Context)), c.overrides.Context
	return entries{name, cmp.Or(flags.Cluster, current.Cluster), cmp.Or(flags.AuthInfo, current.AuthInfo)}
}

// whyNoServer distinguishes the mistakes that client-go reports as an empty
// configuration. It returns nil if the mistake is another one.
func (c *connection) whyNoServer(loader clientcmd.ClientConfig) error {
	raw, err := loader.RawConfig()
	if err != nil || c.overrides.ClusterInfo.Server != "" {
		return nil //nolint:nilerr // The caller has that error already.
	}
	files := strings.Join(loader.ConfigAccess().GetLoadingPrecedence(), ", ")
	chosen := c.chosen(raw)
	name, cluster := chosen.context, chosen.cluster
	switch {
	case len(raw.Clusters) == 0 && len(raw.Contexts) == 0:
		return fmt.Errorf("no kubeconfig: found no cluster in %s; set KUBECONFIG, pass --kubeconfig, or run in a pod with a service account", files)
	case name == "":
		return fmt.Errorf("the kubeconfig %s has no current context; pass --context", files)
	case raw.Contexts[name] == nil:
		return fmt.Errorf("the kubeconfig %s has no context %q", files, name)
	}
	if raw.Clusters[cluster] == nil || raw.Clusters[cluster].Server == "" {
		return fmt.Errorf("the kubeconfig %s has no server for cluster %q of context %q", files, cluster, name)
	}
	return nil
}

// whyNoProxy reports a bad proxy-url, which client-go would repeat with its
// password. It returns nil if the mistake is another one.
func (c *connection) whyNoProxy(loader clientcmd.ClientConfig) error {
	raw, _ := loader.RawConfig() // The caller has that error already.
	name := c.chosen(raw).cluster
	address := c.overrides.ClusterInfo.ProxyURL
	if cluster := raw.Clusters[name]; cluster != nil {
		address = cmp.Or(address, cluster.ProxyURL)
	}
	if u, err := url.Parse(address); address == "" || err == nil && slices.Contains([]string{"http", "https", "socks5"}, u.Scheme) {
		return nil
	}
	return fmt.Errorf("the proxy-url of cluster %q is not an http://, https:// or socks5:// URL; percent-encode a password in it", name)
}

// checkUser refuses a context whose user is not defined, where client-go would
// go on without credentials. Flags may replace the user, and plain HTTP needs none.
func (c *connection) checkUser(loader clientcmd.ClientConfig, cfg *rest.Config) error {
	raw, err := loader.RawConfig()
	if err != nil {
		return err
	}
	name := c.chosen(raw).context
	current := raw.Contexts[name]
	if current == nil || current.AuthInfo == "" || raw.AuthInfos[current.AuthInfo] != nil {
		return nil
	}
	if c.overrides.Context.AuthInfo != "" || cfg.BearerToken != "" || cfg.CertFile != "" || !rest.IsConfigTransportTLS(*cfg) {
		return nil
	}
	return fmt.Errorf("it has no user %q, which context %q names", current.AuthInfo, name)
}

// checkConfig finds what client-go would find only at the first request.
func checkConfig(cfg *rest.Config) error {
	server, err := api.ServerURL(cfg)
	if err != nil {
		return err
	}
	if server.Scheme != "https" && server.Scheme != "http" {
		return fmt.Errorf("server %q is not an https or http address", server.Redacted())
	}
	// Any other credential, such as --token, keeps the plugin from being run.
	other := cfg.BearerToken != "" || cfg.Username != "" || cfg.CertFile != "" || len(cfg.CertData) > 0
	if plugin := cfg.ExecProvider; plugin != nil && !other {
		if _, err := exec.LookPath(plugin.Command); err != nil {
			return fmt.Errorf("credential plugin: %w; %s", err, cmp.Or(plugin.InstallHint, "install it"))
		}
	}
	return api.NewLogin(cfg, nil, 0).Check()
}
