package inject

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	sidecarName = "steadywatch"

	stateVolume = "steadywatch" // has the proxy's key, so only the sidecar mounts it
	stateDir    = "/run/steadywatch"

	accountVolume = "steadywatch-account" // has the proxy's copies of the service account's files
	copiesDir     = "/run/steadywatch-account"

	// quietMaxSilence makes bookmarks the only proof of life, for a process on each node.
	quietMaxSilence = "90s"

	imageUser = 65532
)

// sidecar returns the proxy's container. It must be made before the Pod has it.
func (p *pod) sidecar(hasAliases bool) object {
	probe := func(period, failures int64) object {
		// /livez speaks for the program. /statusz answers as soon as the proxy serves, and needs no API server.
		return object{
			"httpGet":       object{"path": "/statusz", "port": p.ports.health},
			"periodSeconds": period, "failureThreshold": failures, "timeoutSeconds": int64(5),
		}
	}
	port := object{"containerPort": p.ports.health}
	if named(p.declaredPorts(), sidecarName) == nil {
		port["name"] = sidecarName
	}
	security := object{
		"runAsNonRoot": true, "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
		"capabilities": object{"drop": []any{"ALL"}}, "seccompProfile": object{"type": "RuntimeDefault"},
	}
	// Otherwise the user is that of the image, of the Pod, or the one that admission gives the Pod.
	if get[any](p.spec, "securityContext", "runAsUser") == int64(0) {
		security["runAsUser"] = int64(imageUser)
	}

	c := object{
		"name": sidecarName, "image": p.Image, "args": p.args(hasAliases),
		"restartPolicy": "Always", // It starts before the other containers, and ends after them.
		"ports":         []any{port},
		"startupProbe":  probe(1, 120), "livenessProbe": probe(10, 6),
		"securityContext": security,
		"volumeMounts":    []any{object{"name": stateVolume, "mountPath": stateDir}, object{"name": accountVolume, "mountPath": copiesDir}},
	}
	if resources := p.resources(); len(resources) > 0 {
		c["resources"] = resources
	}
	setAccountMount(c, p.accountMount)
	return c
}

func (p *pod) args(hasAliases bool) []any {
	args := []any{"proxy", "--dir=" + stateDir, "--in-cluster=" + copiesDir, fmt.Sprintf("--address=%s:%d", loopback, p.ports.proxy)}
	if hasAliases {
		args = append(args, fmt.Sprintf("--service-address=%s:%d", loopback, servicePort))
	}
	args = append(args, fmt.Sprintf("--listen=:%d", p.ports.health), "--log-format=json")
	for _, name := range p.Expect {
		args = append(args, "--expect="+name)
	}
	if p.MaxSilence != "" || strings.EqualFold(p.workload.kind, "DaemonSet") {
		args = append(args, "--max-silence="+cmp.Or(p.MaxSilence, quietMaxSilence))
	}
	for _, flag := range p.Flags {
		args = append(args, flag)
	}
	return args
}

// flagOf returns the value of a flag in the sidecar's arguments.
func flagOf(sidecar object, flag string) string {
	for _, arg := range items[string](sidecar, "args") {
		if value, ok := strings.CutPrefix(arg, flag+"="); ok {
			return value
		}
	}
	return ""
}

// resources follows the other containers. If each has a CPU limit, a ResourceQuota may
// demand one. If each requests its limits, the Pod stays in the class Guaranteed.
func (p *pod) resources() object {
	all := func(holds func(requests, limits object) bool) bool {
		return !slices.ContainsFunc(p.containers(), func(c object) bool {
			return !holds(get[object](c, "resources", "requests"), get[object](c, "resources", "limits"))
		})
	}
	requests, limits := object{}, object{}
	// Resources of the whole Pod are shared, and the containers' own must fit in them.
	if !hasEntries(p.spec["resources"]) {
		requests["cpu"], requests["memory"] = "20m", "32Mi"
		limits["memory"] = resource.NewQuantity(p.MemoryLimit, resource.BinarySI).String()
		if all(func(_, limits object) bool { return limits["cpu"] != nil }) {
			limits["cpu"] = "500m"
		}
	}
	for name, value := range p.Limits {
		limits[name] = value
	}
	guaranteed := all(func(requests, limits object) bool {
		return !slices.ContainsFunc([]string{"cpu", "memory"}, func(name string) bool {
			return limits[name] == nil || requests[name] != nil && compare(requests[name], limits[name]) != 0
		})
	})
	for name, limit := range limits {
		if guaranteed || compare(requests[name], limit) > 0 {
			requests[name] = limit
		}
	}
	for name, value := range p.Requests {
		if requests[name] = value; limits[name] != nil && compare(value, limits[name]) > 0 {
			limits[name] = value
		}
	}
	resources := object{}
	for key, values := range map[string]object{"requests": requests, "limits": limits} {
		if len(values) > 0 {
			resources[key] = values
		}
	}
	return resources
}

// compare compares two quantities. What is no quantity counts as zero.
func compare(a, b any) int {
	x, _ := resource.ParseQuantity(fmt.Sprint(a))
	y, _ := resource.ParseQuantity(fmt.Sprint(b))
	return x.Cmp(y)
}
