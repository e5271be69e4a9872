package inject

import (
	"cmp"
	"fmt"
	"strings"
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
	for key, values := range p.resources() {
		if len(values) > 0 {
			child(c, "resources")[key] = values
		}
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
