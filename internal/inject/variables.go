package inject

import (
	"fmt"
	"slices"
	"strings"
)

const (
	hostVariable = "KUBERNETES_SERVICE_HOST"
	portVariable = "KUBERNETES_SERVICE_PORT"
	// The manual tells scripts to join the host with this port:
	// https://kubernetes.io/docs/tasks/run-application/access-api-from-pod/#directly-accessing-the-rest-api
	httpsPortVariable = "KUBERNETES_SERVICE_PORT_HTTPS"
)

var addressVariables = []string{hostVariable, portVariable, httpsPortVariable}

// addVariables sends a program to the proxy. They come first, so that others can refer to them.
func (p *pod) addVariables(c object) {
	port := fmt.Sprint(p.ports.proxy)
	addFirst(c, "env", object{"name": hostVariable, "value": loopback}, object{"name": portVariable, "value": port},
		object{"name": httpsPortVariable, "value": port})
	p.bypassWebProxy(c)
}

// variable returns a container's variable in the form of an item of env, or nil.
// It may come from a ConfigMap of the input.
func (p *pod) variable(c object, name string) object {
	if own := named(items[object](c, "env"), name); own != nil {
		return own
	}
	for _, source := range slices.Backward(items[object](c, "envFrom")) { // The last counts.
		configMap := p.find("ConfigMap", get[string](source, "configMapRef", "name"))
		key, hasPrefix := strings.CutPrefix(name, get[string](source, "prefix"))
		if value := get[any](configMap, "data", key); hasPrefix && value != nil {
			return object{"name": name, "value": value}
		}
	}
	return nil
}

func isSet(variable object) bool {
	return get[string](variable, "value") != "" || variable["valueFrom"] != nil
}

// checkPrograms refuses a program that says it has another way to the server.
func (p *pod) checkPrograms() error {
	for _, c := range p.programs {
		if setting := p.ownSetting(c); setting != "" {
			return fmt.Errorf("container %q finds the server by its own %s, which the sidecar cannot follow: remove that, or add --skip-container %[1]s", c["name"], setting)
		}
	}
	return nil
}

// ownSetting returns the variable or flag by which a program finds the server, if it has one.
func (p *pod) ownSetting(c object) string {
	for _, name := range slices.Concat(addressVariables, []string{"KUBECONFIG", "KUBERNETES_MASTER"}) {
		isTaken := slices.Contains(addressVariables, name) && named(items[object](c, "env"), name) != nil
		if isTaken || isSet(p.variable(c, name)) {
			return name
		}
	}
	// The flag may be in a script for a shell, and Go's flags need only one dash. An empty value means the Pod's own login.
	words := strings.Fields(strings.Join(commandLine(c), " "))
	for i, word := range words {
		flag, value, hasValue := strings.Cut(word, "=")
		if !hasValue && i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") {
			value = words[i+1]
		}
		if (flag == "--kubeconfig" || flag == "-kubeconfig") && strings.Trim(value, `"'`) != "" {
			return flag
		}
	}
	return ""
}

// bypassWebProxy adds loopback to NO_PROXY. Go's clients never ask a web proxy for loopback, but others do.
// The addition harms no Pod, so a later run leaves it there.
func (p *pod) bypassWebProxy(c object) {
	has := func(name string) bool { return isSet(p.variable(c, name)) }
	if !slices.ContainsFunc([]string{"HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"}, has) {
		return
	}
	warn := func(name string) {
		p.log.Warn("container has a web proxy", "container", c["name"], "hint", "add 127.0.0.1 to its "+name)
	}
	// A client reads only one of the two, so a new one would hide the other.
	names := slices.DeleteFunc([]string{"NO_PROXY", "no_proxy"}, func(name string) bool { return p.variable(c, name) == nil })
	if len(names) == 0 && hasEntries(c["envFrom"]) {
		warn("NO_PROXY")
	} else if len(names) == 0 {
		addLast(c, "env", object{"name": "NO_PROXY", "value": loopback})
	}
	for _, name := range names {
		hosts, own := get[string](p.variable(c, name), "value"), named(items[object](c, "env"), name)
		switch {
		case hosts == "*" || slices.Contains(strings.Split(strings.ReplaceAll(hosts, " ", ""), ","), loopback):
		case own["valueFrom"] != nil:
			warn(name)
		case own != nil:
			own["value"] = strings.TrimPrefix(hosts+","+loopback, ",")
		default: // The kubelet fills in the value from envFrom.
			addLast(c, "env", object{"name": name, "value": "$(" + name + ")," + loopback})
		}
	}
}
