package localtls

import (
	"encoding/json"

	"k8s.io/client-go/rest"
	clientcmd "k8s.io/client-go/tools/clientcmd/api/v1"
)

// entryName names the cluster, the user and the context.
const entryName = "steadywatch"

// Kubeconfig renders the host, certificate and token of cfg with a default
// namespace. The result is JSON, which every reader of kubeconfigs takes as YAML.
func Kubeconfig(cfg *rest.Config, namespace string) ([]byte, error) {
	return json.MarshalIndent(clientcmd.Config{
		APIVersion:     "v1",
		Kind:           "Config",
		CurrentContext: entryName,
		Clusters: []clientcmd.NamedCluster{{
			Name:    entryName,
			Cluster: clientcmd.Cluster{Server: cfg.Host, CertificateAuthorityData: cfg.CAData},
		}},
		AuthInfos: []clientcmd.NamedAuthInfo{{
			Name:     entryName,
			AuthInfo: clientcmd.AuthInfo{Token: cfg.BearerToken, TokenFile: cfg.BearerTokenFile},
		}},
		Contexts: []clientcmd.NamedContext{{
			Name:    entryName,
			Context: clientcmd.Context{Cluster: entryName, AuthInfo: entryName, Namespace: namespace},
		}},
	}, "", "  ")
}
