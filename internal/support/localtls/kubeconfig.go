package localtls

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	v1 "k8s.io/client-go/tools/clientcmd/api/v1"
)

// defaultName is for a context, a cluster or a user that has no name, as in a Pod.
const defaultName = "steadywatch"

// Context is what the clients' kubeconfig keeps of the user's own. Programs store their
// settings under these names, and in extensions. Every field may be empty.
type Context struct {
	Name, Cluster, User string
	Namespace           string

	Source clientcmdapi.Config // only its extensions are used
}

// Kubeconfig renders the host, certificate and token of cfg as one context. It has no other,
// so a client that asks for another fails, and does not reach the wrong cluster.
// The result is JSON, which every reader of kubeconfigs takes as YAML.
func Kubeconfig(cfg *rest.Config, c Context) ([]byte, error) {
	name, cluster, user := cmp.Or(c.Name, defaultName), cmp.Or(c.Cluster, defaultName), cmp.Or(c.User, defaultName)
	text, err := json.MarshalIndent(v1.Config{
		APIVersion:     "v1",
		Kind:           "Config",
		CurrentContext: name,
		Clusters: []v1.NamedCluster{{Name: cluster, Cluster: v1.Cluster{
			Server: cfg.Host, CertificateAuthorityData: cfg.CAData,
			Extensions: withoutCredentials(cmp.Or(c.Source.Clusters[c.Cluster], new(clientcmdapi.Cluster)).Extensions),
		}}},
		AuthInfos: []v1.NamedAuthInfo{{Name: user, AuthInfo: v1.AuthInfo{Token: cfg.BearerToken, TokenFile: cfg.BearerTokenFile}}},
		Contexts: []v1.NamedContext{{Name: name, Context: v1.Context{
			Cluster: cluster, AuthInfo: user, Namespace: c.Namespace,
			Extensions: withoutCredentials(cmp.Or(c.Source.Contexts[c.Name], new(clientcmdapi.Context)).Extensions),
		}}},
		Extensions: withoutCredentials(c.Source.Extensions),
	}, "", "  ")
	// YAML refuses some characters that JSON leaves as they are, and takes others for the end of a line.
	return regexp.MustCompile(`[\x7f-\x{ffff}]`).ReplaceAllFunc(text, func(character []byte) []byte {
		return fmt.Appendf(nil, `\u%04x`, bytes.Runes(character)[0])
	}), err
}

// credentialPattern finds in JSON a field that is named like a credential, a URL with a user, a private
// key and a JWT. It matches client.authentication.k8s.io/exec, which is for a credential plugin.
const credentialPattern = `(?i:auth|token|secret|passw|credential|key)[^"]*":|://[^/"]*@|PRIVATE KEY|\beyJ`

// withoutCredentials leaves out each extension that may hold one.
func withoutCredentials(extensions map[string]runtime.Object) (kept []v1.NamedExtension) {
	credential := regexp.MustCompile(credentialPattern)
	for _, name := range slices.Sorted(maps.Keys(extensions)) {
		content, err := json.Marshal(extensions[name])
		if err == nil && !credential.MatchString(name+`":`+string(content)) {
			kept = append(kept, v1.NamedExtension{Name: name, Extension: runtime.RawExtension{Raw: content}})
		}
	}
	return kept
}

// isForeignKubeconfig reports whether path is a kubeconfig with entries that no proxy wrote.
func isForeignKubeconfig(path string) bool {
	config, err := clientcmd.LoadFromFile(path)
	if err != nil {
		return false
	}
	for _, cluster := range config.Clusters {
		if !isProxyAuthority(cluster.CertificateAuthorityData) {
			return true
		}
	}
	return len(config.Clusters) == 0 && len(config.AuthInfos) > 0
}
