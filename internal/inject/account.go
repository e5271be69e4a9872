package inject

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/steadywatch/steadywatch/internal/support/localtls"
)

// accountDir is where clients read the service account's files. Admission mounts them
// there in each container that has no mount of its own at that path:
// https://github.com/kubernetes/kubernetes/blob/0061479890ddf827bd55570ccbf8bd59352543c3/plugin/pkg/admission/serviceaccount/admission.go
const accountDir = localtls.AccountDir

var errNoToken = errors.New("it has no token, so it has no watch to heal")

// findPrograms finds the containers that have a token. The others must not get one.
func (p *pod) findPrograms() error {
	automount := p.automount()
	for _, c := range p.containers() {
		if slices.Contains(p.SkipContainers, get[string](c, "name")) {
			continue
		}
		for _, mount := range items[object](c, "volumeMounts") {
			if strings.HasPrefix(mountPath(mount), accountDir+"/") {
				return fmt.Errorf("container %q mounts %s by itself: mount the whole directory, or add --skip-container %[1]s", c["name"], mount["mountPath"])
			}
		}
		mount := accountMountOf(c)
		volume := named(items[object](p.spec, "volumes"), get[string](mount, "name"))
		hidesToken := volume["emptyDir"] != nil || volume["downwardAPI"] != nil || volume["configMap"] != nil
		switch {
		case hidesToken, mount == nil && !automount:
			continue
		case p.programs != nil && !sameFiles(mount, p.accountMount):
			return fmt.Errorf("containers %q and %q have different tokens, and the sidecar can pass on only one: add --skip-container for the other", p.programs[0]["name"], c["name"])
		case !p.canRead(volume):
			return fmt.Errorf("the sidecar's user could not read volume %q: remove its defaultMode, or set fsGroup", volume["name"])
		case p.programs == nil:
			p.accountMount = mount
		}
		p.programs = append(p.programs, c)
	}
	switch {
	case p.programs != nil:
		return nil
	case !automount:
		return fmt.Errorf("%w: automountServiceAccountToken is false, and no container mounts a token at %s", errNoToken, accountDir)
	}
	return fmt.Errorf("%w: each of its containers is skipped or mounts something else at %s", errNoToken, accountDir)
}

func sameFiles(mount, other object) bool {
	return get[string](mount, "name") == get[string](other, "name") && get[string](mount, "subPath") == get[string](other, "subPath")
}

// automount reports whether admission will mount a token, as far as the input says.
func (p *pod) automount() bool {
	const field = "automountServiceAccountToken"
	if own, ok := p.spec[field].(bool); ok {
		return own
	}
	name := cmp.Or(get[string](p.spec, "serviceAccountName"), get[string](p.spec, "serviceAccount"), "default")
	return p.find("ServiceAccount", name)[field] != false
}

// canRead reports whether a user other than root can read a volume's files.
func (p *pod) canRead(volume object) bool {
	mode := cmp.Or(get[int64](volume, "projected", "defaultMode"), get[int64](volume, "secret", "defaultMode"), 0o644)
	return mode&0o004 != 0 || get[any](p.spec, "securityContext", "fsGroup") != nil
}

// mountPath returns one spelling of a mount's path. In most images, /var/run is a link to /run.
func mountPath(mount object) string {
	clean := path.Clean(get[string](mount, "mountPath"))
	if strings.HasPrefix(clean, "/run/") {
		return "/var" + clean
	}
	return clean
}

func isAccountMount(mount object) bool { return mountPath(mount) == accountDir }

// accountMountOf returns a container's own mount at accountDir, or nil.
func accountMountOf(c object) object {
	mounts := items[object](c, "volumeMounts")
	if i := slices.IndexFunc(mounts, isAccountMount); i >= 0 {
		return mounts[i]
	}
	return nil
}

// setAccountMount gives a container this mount at accountDir, or none for nil.
func setAccountMount(c, mount object) {
	if mount == nil {
		removeItems(c, "volumeMounts", isAccountMount)
		return
	}
	own := accountMountOf(c)
	if own == nil {
		own = object{}
		addLast(c, "volumeMounts", own)
	}
	clear(own)
	maps.Copy(own, mount)
	own["mountPath"] = accountDir // Admission knows only this spelling.
}
