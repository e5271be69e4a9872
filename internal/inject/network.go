package inject

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/steadywatch/steadywatch/internal/support/localtls"
)

const (
	loopback    = "127.0.0.1"
	servicePort = 443

	// portSysctl lets a user other than root listen on servicePort. It is safe, so each Pod Security level allows it:
	// https://kubernetes.io/docs/concepts/security/pod-security-standards/#baseline
	portSysctl = "net.ipv4.ip_unprivileged_port_start"
	// keepSysctl is an annotation of the Pod. It tells a later run that the sysctl was there before the sidecar.
	keepSysctl = "steadywatch/keep-sysctl"
)

// ports are the sidecar's. All containers of a Pod share them.
type ports struct{ proxy, health int64 }

func portsOf(sidecar object) ports {
	port := func(flag string) int64 {
		_, digits, _ := strings.Cut(flagOf(sidecar, flag), ":")
		n, _ := strconv.ParseInt(digits, 10, 64) // Zero is no port.
		return n
	}
	return ports{port("--address"), port("--listen")}
}

// choosePorts takes the first ports that no container may use. A container need not declare
// its ports, so any such number counts: in a probe, an argument or a variable.
func (p *pod) choosePorts() {
	numbers := strings.FieldsFunc(fmt.Sprint(p.containers()), func(r rune) bool { return !unicode.IsDigit(r) })
	free := func(port, earlier int64) int64 {
		for ; ; port++ {
			// A container may also mention a port in order to reach the sidecar.
			isForSidecar := port == earlier || slices.ContainsFunc(p.containers(), func(c object) bool { return checksLivez(c, port) })
			if !p.declares(port) && (isForSidecar || !slices.Contains(numbers, fmt.Sprint(port))) {
				return port
			}
		}
	}
	p.ports = ports{proxy: free(17443, p.ports.proxy), health: free(17080, p.ports.health)}
}

func (p *pod) declaredPorts() (all []object) {
	for _, c := range p.containers() {
		all = append(all, items[object](c, "ports")...)
	}
	return all
}

func (p *pod) declares(port int64) bool {
	return slices.ContainsFunc(p.declaredPorts(), func(declared object) bool {
		return declared["containerPort"] == port && declared["protocol"] != "UDP"
	})
}

// usesServicePort looks more closely than choosePorts, since many URLs have a 443.
func (p *pod) usesServicePort() bool {
	for _, c := range p.containers() {
		for _, probe := range []string{"startupProbe", "livenessProbe", "readinessProbe"} {
			for _, action := range []string{"httpGet", "tcpSocket", "grpc"} {
				if get[int64](c, probe, action, "port") == servicePort {
					return true
				}
			}
		}
		words := commandLine(c)
		for _, variable := range items[object](c, "env") {
			words = append(words, get[string](variable, "value"))
		}
		for _, word := range words {
			value := word[strings.LastIndex(word, "=")+1:]
			if slices.Contains([]string{"443", ":443", "0.0.0.0:443", "[::]:443", loopback + ":443"}, value) {
				return true
			}
		}
	}
	return p.declares(servicePort)
}

// addHostAliases sends the clients that dial kubernetes.default.svc to the proxy, and reports whether it could.
func (p *pod) addHostAliases() bool {
	if !p.HostAliases {
		return false
	}
	if cause := p.againstHostAliases(); cause != "" {
		p.log.Warn("clients that dial kubernetes.default.svc will not be healed", "cause", cause)
		return false
	}
	// Server-side apply refuses two aliases with one address.
	aliases := items[object](p.spec, "hostAliases")
	alias := object{"ip": loopback}
	if i := slices.IndexFunc(aliases, isLoopback); i >= 0 {
		alias = aliases[i]
	} else {
		addLast(p.spec, "hostAliases", alias)
	}
	for _, name := range localtls.ServiceNames() {
		addLast(alias, "hostnames", name)
	}

	// A start of 443 would be enough, but would take lower ports from a program that has them now.
	if own := p.sysctl(); own == nil {
		addLast(child(p.spec, "securityContext"), "sysctls", object{"name": portSysctl, "value": "0"})
	} else if own["value"] == "0" {
		child(child(p.workload.template, "metadata"), "annotations")[keepSysctl] = "true"
	}
	return true
}

// againstHostAliases returns why the aliases would harm the Pod, or nothing.
func (p *pod) againstHostAliases() string {
	if p.usesServicePort() {
		return "a container uses port 443"
	}
	if start, _ := strconv.Atoi(fmt.Sprint(p.sysctl()["value"])); start > servicePort {
		return "the Pod's " + portSysctl + " keeps the proxy from port 443"
	}
	for _, alias := range items[object](p.spec, "hostAliases") {
		if slices.ContainsFunc(items[string](alias, "hostnames"), isServiceName) {
			return "the Pod has its own hostAliases for the Service"
		}
	}
	if slices.ContainsFunc(p.containers(), hasName(p.SkipContainers...)) {
		return "a skipped container would get the hostAliases too, and does not trust the proxy"
	}
	return ""
}

func (p *pod) removeHostAliases() {
	removeItems(p.spec, "hostAliases", func(alias object) bool {
		if isLoopback(alias) {
			removeItems(alias, "hostnames", isServiceName)
		}
		return isLoopback(alias) && alias["hostnames"] == nil
	})
	if p.annotation(keepSysctl) != nil {
		removeKey(p.workload.template, "metadata", "annotations", keepSysctl)
	} else if security := get[object](p.spec, "securityContext"); p.sysctl()["value"] == "0" {
		if removeItems(security, "sysctls", hasName(portSysctl)); len(security) == 0 {
			delete(p.spec, "securityContext")
		}
	}
}

func (p *pod) sysctl() object {
	sysctls := items[object](p.spec, "securityContext", "sysctls")
	if own := named(sysctls, strings.ReplaceAll(portSysctl, ".", "/")); own != nil {
		return own
	}
	return named(sysctls, portSysctl)
}

func isLoopback(alias object) bool { return alias["ip"] == loopback }

func isServiceName(name string) bool { return slices.Contains(localtls.ServiceNames(), name) }
