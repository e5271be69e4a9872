package inject

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
)

const (
	// leaveOut is an annotation of the workload or its Pod. With the value "false" the Pod gets no sidecar.
	leaveOut = "steadywatch/inject"

	hostVariable = "KUBERNETES_SERVICE_HOST"
	portVariable = "KUBERNETES_SERVICE_PORT"
	loopback     = "127.0.0.1"
)

// A pod is the Pod of a workload, while it is being changed.
type pod struct {
	*injector
	workload       workload
	template, spec object
	log            *slog.Logger

	programs     []object // the containers that go through the proxy
	accountMount object   // their own mount of the service account; nil if admission adds it
	ports        ports
}

func (p *pod) inject() error {
	if err := p.checkLists(); err != nil {
		return err
	}
	p.removeEarlier()
	for _, value := range []any{p.annotation(leaveOut), p.workload.annotations[leaveOut]} {
		if wanted, err := strconv.ParseBool(fmt.Sprint(value)); value != nil && err != nil {
			return fmt.Errorf(`the annotation %s is "%v", and must be "true" or "false"`, leaveOut, value)
		} else if value != nil && !wanted {
			return nil
		}
	}
	for _, check := range []func() error{p.checkPod, p.findPrograms, p.checkPrograms} {
		if err := check(); err != nil {
			return fmt.Errorf("%w; to leave it out, add --skip %s", err, p.workload)
		}
	}
	p.choosePorts()
	sidecar := p.sidecar(p.addHostAliases())
	probed, err := p.addProbe()
	if err != nil {
		return err
	}
	for _, c := range p.programs {
		p.redirect(c)
	}
	addFirst(p.spec, "initContainers", sidecar)
	for _, name := range []string{stateVolume, accountVolume} {
		addLast(p.spec, "volumes", object{"name": name, "emptyDir": object{"medium": "Memory"}})
	}
	p.later(func() { p.log.Info("sidecar is injected", "liveness_probe", probed) })
	return nil
}

// redirect sends a program to the proxy. The variables come first, so that others can refer to them.
func (p *pod) redirect(c object) {
	addFirst(c, "env", object{"name": hostVariable, "value": loopback}, object{"name": portVariable, "value": fmt.Sprint(p.ports.proxy)})
	setAccountMount(c, object{"name": accountVolume, "mountPath": accountDir, "readOnly": true})
}

// removeEarlier takes out all that an earlier run added.
func (p *pod) removeEarlier() {
	sidecar := named(items[object](p.spec, "initContainers"), sidecarName)
	if flagOf(sidecar, "--in-cluster") != copiesDir {
		return
	}
	p.ports = portsOf(sidecar)
	removeItems(p.spec, "initContainers", hasName(sidecarName))
	removeItems(p.spec, "volumes", hasName(stateVolume, accountVolume))
	if flagOf(sidecar, "--service-address") != "" {
		p.removeHostAliases()
	}
	for _, c := range p.containers() {
		if accountMountOf(c)["name"] == accountVolume {
			removeItems(c, "env", hasName(hostVariable, portVariable))
			setAccountMount(c, accountMountOf(sidecar))
		}
		if get[any](c, "livenessProbe", "httpGet", "port") == p.ports.health {
			delete(c, "livenessProbe")
		}
	}
}

func (p *pod) containers() []object {
	return slices.Concat(items[object](p.spec, "initContainers"), items[object](p.spec, "containers"))
}

func (p *pod) annotation(name string) any {
	return get[any](p.template, "metadata", "annotations", name)
}

// checkLists refuses a value of the wrong type where something is added, since it would be lost.
func (p *pod) checkLists() error {
	check := func(o object, keys ...string) error {
		for _, key := range keys {
			if list, ok := o[key].([]any); o[key] != nil && (!ok || len(items[object](o, key)) != len(list)) {
				return fmt.Errorf("%s is not a list of mappings", key)
			}
		}
		return nil
	}
	if !hasEntries(p.spec["containers"]) {
		return errors.New("its Pod has no containers")
	}
	security, ok := p.spec["securityContext"].(object)
	if !ok && p.spec["securityContext"] != nil {
		return errors.New("securityContext is not a mapping")
	}
	for _, c := range p.containers() {
		if err := check(c, "env", "volumeMounts"); err != nil {
			return fmt.Errorf("container %q: %w", c["name"], err)
		}
	}
	return cmp.Or(check(p.spec, "initContainers", "containers", "volumes", "hostAliases"), check(security, "sysctls"))
}

func (p *pod) checkPod() error {
	switch volumes := items[object](p.spec, "volumes"); {
	case p.isWindows():
		return errors.New("it runs on Windows, and the sidecar runs on Linux")
	case get[bool](p.spec, "hostNetwork"):
		return errors.New("it has hostNetwork: true, so the proxy would take ports of the node, and any process there could take its place")
	case named(p.containers(), sidecarName) != nil:
		return fmt.Errorf("it has a container named %q that inject did not add: rename or remove that", sidecarName)
	case slices.ContainsFunc(volumes, hasName(stateVolume, accountVolume)):
		return fmt.Errorf("it has a volume named %q or %q that inject did not add: rename that", stateVolume, accountVolume)
	}
	return nil
}

func (p *pod) isWindows() bool {
	const label = "kubernetes.io/os"
	allowsLinux := func(term object) bool {
		return !slices.ContainsFunc(items[object](term, "matchExpressions"), func(e object) bool {
			return e["key"] == label && e["operator"] == "In" && !slices.Contains(items[string](e, "values"), "linux")
		})
	}
	terms := items[object](p.spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")
	return get[string](p.spec, "os", "name") == "windows" || get[string](p.spec, "nodeSelector", label) == "windows" ||
		terms != nil && !slices.ContainsFunc(terms, allowsLinux)
}

// checkPrograms refuses a program that says it has another way to the server.
func (p *pod) checkPrograms() error {
	for _, c := range p.programs {
		env, setting := items[object](c, "env"), ""
		for _, name := range []string{"KUBECONFIG", "KUBERNETES_MASTER", portVariable, hostVariable} {
			v := named(env, name)
			if v != nil && (name == hostVariable || name == portVariable || get[string](v, "value") != "" || v["valueFrom"] != nil) {
				setting = name
			}
		}
		if slices.ContainsFunc(commandLine(c), func(word string) bool {
			return word == "--kubeconfig" || strings.HasPrefix(word, "--kubeconfig=") && word != "--kubeconfig="
		}) {
			setting = "--kubeconfig"
		}
		if setting != "" {
			return fmt.Errorf("container %q sets its own %s, so it would not use the proxy: remove that, or add --skip-container %[1]s", c["name"], setting)
		}

		// Go's clients never send loopback to a web proxy, but others do.
		value := func(name string) string {
			return get[string](named(env, name), "value") + get[string](named(env, strings.ToLower(name)), "value")
		}
		if value("HTTPS_PROXY") != "" && !strings.Contains(value("NO_PROXY"), loopback) {
			p.later(func() {
				p.log.Warn("container has a web proxy", "container", c["name"], "hint", "add 127.0.0.1 to its NO_PROXY")
			})
		}
	}
	return nil
}

func commandLine(c object) []string {
	return slices.Concat(items[string](c, "command"), items[string](c, "args"))
}

// addProbe lets the kubelet restart the program when the proxy's /livez fails. The proxy cannot tell which
// container watches, and a restart of another would not help, so one gets the probe. It returns that one's name.
func (p *pod) addProbe() (string, error) {
	if p.Expect == nil {
		return "", nil
	}
	var candidates []object
	for _, c := range slices.Concat(items[object](p.spec, "containers"), items[object](p.spec, "initContainers")) {
		// An init container can have a probe only if it is a sidecar.
		isInit := named(items[object](p.spec, "initContainers"), get[string](c, "name")) != nil
		if named(p.programs, get[string](c, "name")) != nil && (!isInit || c["restartPolicy"] == "Always") {
			candidates = append(candidates, c)
		}
	}
	defaultName, _ := p.annotation("kubectl.kubernetes.io/default-container").(string)
	c := named(candidates, cmp.Or(p.Container, defaultName))
	switch policy := get[string](p.spec, "restartPolicy"); {
	case p.Container != "" && c == nil:
		return "", fmt.Errorf("--container: it has no container %q that uses the proxy and can have a liveness probe", p.Container)
	case p.Container == "" && (policy == "Never" || policy == "OnFailure" || candidates == nil):
		p.later(func() {
			p.log.Warn("a program that ends by itself gets no liveness probe", "hint", "to add one, name it with --container")
		})
		return "", nil
	case c == nil:
		if c = candidates[0]; len(candidates) > 1 {
			p.later(func() {
				p.log.Warn("the first of several containers is taken for the one that watches", "container", c["name"],
					"hint", "to choose another, name it with --container")
			})
		}
	}
	if hasEntries(c["livenessProbe"]) {
		p.later(func() {
			p.log.Warn("container keeps its own liveness probe, so an abandoned watch will not restart it", "container", c["name"],
				"hint", fmt.Sprintf("remove that probe, or make it check http://%s:%d/livez too", loopback, p.ports.health))
		})
		return "", nil
	}
	c["livenessProbe"] = object{
		"httpGet":             object{"path": "/livez", "port": p.ports.health},
		"initialDelaySeconds": int64(60), // After a restart, /livez fails until the program watches again.
		"failureThreshold":    int64(6),  // A restart of the sidecar must not restart the program.
		"timeoutSeconds":      int64(5),
	}
	return get[string](c, "name"), nil
}
