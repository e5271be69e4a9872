package inject

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
)

// optOut is an annotation of the workload or its Pod. With the value "false" the Pod gets no sidecar.
const optOut = "steadywatch/inject"

var errOptedOut = errors.New("its annotation turns the sidecar off")

// A pod is the Pod of a workload, while it is being changed.
type pod struct {
	*Options
	workload workload
	input    *input
	spec     object
	log      *slog.Logger

	programs     []object // the containers that go through the proxy
	accountMount object   // their own mount of the service account; nil if admission adds it
	ports        ports
	probed       string // the container that got the liveness probe
}

func newPod(opts *Options, w workload, in *input) *pod {
	return &pod{Options: opts, workload: w, input: in, spec: get[object](w.template, "spec"), log: opts.Logger.With("workload", w.String())}
}

func (p *pod) inject() error {
	if err := p.checkLists(); err != nil {
		return err
	}
	optedOut, err := p.optedOut()
	if err != nil {
		return err
	}
	if p.removeEarlier(optedOut); optedOut {
		return errOptedOut
	}
	// A Pod with no token needs no sidecar, so it does not matter whether it could have one.
	for _, check := range []func() error{p.findPrograms, p.checkPod, p.checkPrograms} {
		if err := check(); err != nil {
			return fmt.Errorf("%w; to leave it out, add --skip %s", err, p.workload)
		}
	}
	p.choosePorts()
	sidecar := p.sidecar(p.addHostAliases())
	if err := p.addProbe(); err != nil {
		return err
	}
	for _, c := range p.programs {
		p.addVariables(c)
		setAccountMount(c, object{"name": accountVolume, "mountPath": accountDir, "readOnly": true})
	}
	addFirst(p.spec, "initContainers", sidecar)
	for _, name := range []string{stateVolume, accountVolume} {
		addLast(p.spec, "volumes", object{"name": name, "emptyDir": object{"medium": "Memory"}})
	}
	return nil
}

func (p *pod) optedOut() (bool, error) {
	for _, value := range []any{p.annotation(optOut), p.workload.annotations[optOut]} {
		switch wanted, err := strconv.ParseBool(fmt.Sprint(value)); {
		case value == nil:
		case err != nil:
			return false, fmt.Errorf(`the annotation %s is "%v", and must be "true" or "false"`, optOut, value)
		case !wanted:
			return true, nil
		}
	}
	return false, nil
}

// removeEarlier takes out all that an earlier run added. If no sidecar follows, a user's own probe of it would only
// fail, and goes too.
func (p *pod) removeEarlier(optedOut bool) {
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
			removeItems(c, "env", hasName(addressVariables...))
			setAccountMount(c, accountMountOf(sidecar))
		}
		if probe := get[object](c, "livenessProbe"); p.isAddedProbe(probe) || optedOut && getsLivez(probe, p.ports.health) {
			delete(c, "livenessProbe")
		}
	}
}

func (p *pod) containers() []object {
	return slices.Concat(items[object](p.spec, "initContainers"), items[object](p.spec, "containers"))
}

func (p *pod) annotation(name string) any {
	return get[any](p.workload.template, "metadata", "annotations", name)
}

// find returns the object of the input that the Pod refers to, or nil.
func (p *pod) find(kind, name string) object {
	return p.input.find(reference{kind, name}, p.workload.namespace)
}

func commandLine(c object) []string {
	return slices.Concat(items[string](c, "command"), items[string](c, "args"))
}
