package guard

import (
	"encoding/json"

	"k8s.io/client-go/rest"
	clientcmd "k8s.io/client-go/tools/clientcmd/api/v1"
)

// Kubeconfig renders the host, certificate and token of cfg with a default
// namespace. The result is JSON, which every reader of kubeconfigs takes as YAML.
func Kubeconfig(cfg *rest.Config, namespace string) ([]byte, error) {
	const name = "steadywatch"
	return json.MarshalIndent(clientcmd.Config{
		APIVersion:     "v1",
		Kind:           "Config",
		CurrentContext: name,
		Clusters: []clientcmd.NamedCluster{{
			Name:    name,
			Cluster: clientcmd.Cluster{Server: cfg.Host, CertificateAuthorityData: cfg.CAData},
		}},
		AuthInfos: []clientcmd.NamedAuthInfo{{
			Name:     name,
			AuthInfo: clientcmd.AuthInfo{Token: cfg.BearerToken, TokenFile: cfg.BearerTokenFile},
		}},
		Contexts: []clientcmd.NamedContext{{
			Name:    name,
			Context: clientcmd.Context{Cluster: name, AuthInfo: name, Namespace: namespace},
		}},
	}, "", "  ")
}
