package inject

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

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
	avoidsLinux := terms != nil && !slices.ContainsFunc(terms, allowsLinux)
	return avoidsLinux || get[string](p.spec, "os", "name") == "windows" || get[string](p.spec, "nodeSelector", label) == "windows"
}
