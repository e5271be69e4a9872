package inject

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const livez = "/livez"

// programProbe lets the kubelet restart the program when the proxy's /livez fails.
func (p *pod) programProbe() object {
	return object{
		"httpGet":             object{"path": livez, "port": p.ports.health},
		"initialDelaySeconds": int64(60), // After a restart, /livez fails until the program watches again.
		"failureThreshold":    int64(6),  // A restart of the sidecar must not restart the program.
		"timeoutSeconds":      int64(5),
	}
}

// getsLivez reports whether a probe is a request for /livez on this port.
func getsLivez(probe object, port int64) bool {
	return get[int64](probe, "httpGet", "port") == port && get[string](probe, "httpGet", "path") == livez
}

// checksLivez reports whether a container asks for /livez on this port, in its liveness probe or by a URL anywhere.
func checksLivez(c object, port int64) bool {
	return getsLivez(get[object](c, "livenessProbe"), port) || strings.Contains(fmt.Sprint(c), fmt.Sprint(":", port, livez))
}

// isAddedProbe also knows the probe after the server has filled in its defaults.
func (p *pod) isAddedProbe(probe object) bool {
	for key, value := range p.programProbe() {
		if key != "httpGet" && probe[key] != value {
			return false
		}
	}
	return getsLivez(probe, p.ports.health)
}

// addProbe gives one container the probe. The proxy cannot tell which one watches, and a restart of another would not help.
func (p *pod) addProbe() error {
	if p.Expect == nil {
		return nil
	}
	c, err := p.watcher()
	if err != nil {
		return err
	}
	switch {
	case !hasEntries(c["livenessProbe"]):
		c["livenessProbe"], p.probed = p.programProbe(), get[string](c, "name")
	case !checksLivez(c, p.ports.health):
		p.log.Warn("container keeps its own liveness probe, so an abandoned watch will not restart it", "container", c["name"],
			"hint", fmt.Sprintf("remove that probe, or make it check http://%s:%d%s too", loopback, p.ports.health, livez))
	}
	return nil
}

// watcher returns the container that is taken for the one that watches.
func (p *pod) watcher() (object, error) {
	// An init container can have a probe only if it is a sidecar.
	sidecars := slices.DeleteFunc(items[object](p.spec, "initContainers"), func(c object) bool { return c["restartPolicy"] != "Always" })
	candidates := slices.DeleteFunc(slices.Concat(items[object](p.spec, "containers"), sidecars), func(c object) bool {
		return named(p.programs, get[string](c, "name")) == nil
	})
	defaultName, _ := p.annotation("kubectl.kubernetes.io/default-container").(string)
	switch c := named(candidates, cmp.Or(p.Container, defaultName)); {
	case c != nil:
		return c, nil
	case p.Container != "":
		return nil, fmt.Errorf("--container: it has no container %q that uses the proxy and can have a liveness probe", p.Container)
	case len(candidates) == 0:
		return nil, fmt.Errorf("--expect: only its init containers use the proxy, and they can have no liveness probe; to leave it out, add --skip %s", p.workload)
	case len(candidates) > 1:
		p.log.Warn("the first of several containers is taken for the one that watches", "container", candidates[0]["name"],
			"hint", "to choose another, name it with --container")
	}
	return candidates[0], nil
}
