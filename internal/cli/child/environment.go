package child

import (
	"cmp"
	"slices"
	"strings"
)

// environment returns inherited, changed so that a client finds the proxy and
// nothing else. Of two entries with one name, the later counts.
func environment(inherited []string, kubeconfig string) []string {
	values := map[string]string{}
	env := slices.DeleteFunc(slices.Clone(inherited), func(entry string) bool {
		name, value, _ := strings.Cut(entry, "=")
		values[name] = value
		// Many clients look at these first, and would silently bypass the proxy.
		return name == "KUBERNETES_SERVICE_HOST" || name == "KUBERNETES_SERVICE_PORT" || name == "KUBERNETES_MASTER"
	})
	env = append(env, "KUBECONFIG="+kubeconfig)

	// Not every client exempts loopback from a web proxy by itself.
	if cmp.Or(values["HTTPS_PROXY"], values["https_proxy"], values["HTTP_PROXY"], values["http_proxy"], values["ALL_PROXY"], values["all_proxy"]) == "" {
		return env
	}
	for _, name := range []string{"NO_PROXY", "no_proxy"} {
		if exempt := cmp.Or(values[name], values["NO_PROXY"], values["no_proxy"]); exempt != "*" {
			env = append(env, name+"="+strings.TrimPrefix(exempt+",127.0.0.1,::1", ","))
		}
	}
	return env
}
