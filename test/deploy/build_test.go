//go:build unix

package deploy_test

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// The variants.
const (
	plain      = "plain"
	shell      = "shell"
	k8sSidecar = "k8s-sidecar"
)

const (
	version = "v1.2.3-test"
	native  = "linux/" + runtime.GOARCH
)

// With -image.
var (
	platforms = strings.Fields(strings.ReplaceAll(cmp.Or(os.Getenv("PLATFORMS"), "linux/amd64,linux/arm64"), ",", " "))

	layouts  = map[string]layout{}            // by variant
	unpacked = map[string]map[string]*image{} // by variant and platform
	images   = map[string]*image{}            // this machine's, by variant

	crane, registry string
)

func buildImages(s *rig.Suite) {
	crane = s.Build("crane", "../../deploy/image", "github.com/google/go-containerregistry/cmd/crane")
	var err error
	registry, err = startRegistry()
	s.Must(err)
	alpine := os.Getenv("BASE_IMAGE")
	if alpine == "" {
		alpine = registry + "/alpine"
		s.Must(script(s.Dir, standInForAlpine, "IMAGE="+alpine, "PLATFORMS="+strings.Join(platforms, " ")))
	}

	for variant, base := range map[string]string{plain: "", shell: alpine, k8sSidecar: alpine} {
		layouts[variant] = layout(filepath.Join(s.Dir, "layouts", variant))
		s.Must(makeImage(layouts[variant], "VARIANT="+variant, "BASE_IMAGE="+base))
		unpacked[variant], err = layouts[variant].unpack(filepath.Join(s.Dir, "images", variant))
		s.Must(err)
		if images[variant] = unpacked[variant][native]; images[variant] == nil {
			s.Must(fmt.Errorf("%s has no image for %s", variant, native))
		}
	}
}

// standInForAlpine has what the variants need of it: an sh, and its link at /var/run. Like
// many a mirror's copy, it has Docker's media types. Only this machine's platform can run it.
const standInForAlpine = `
	mkdir -p alpine/run alpine/var alpine/bin
	ln -s ../run alpine/var/run
	cp /bin/sh alpine/bin
	ldd /bin/sh | grep -o '/[^ ]*' | xargs -r cp --parents -t alpine
	tar -cf alpine.tar --owner=0 --group=0 --mode=a+rX,go-w -C alpine .
	./crane append -f alpine.tar -t "$IMAGE:any"
	for platform in $PLATFORMS; do
		set -- "$@" -m "$(./crane mutate "$IMAGE:any" --set-platform $platform -e PATH=/usr/local/bin:/bin -t "$IMAGE:${platform#*/}")"
	done
	./crane index append --docker-empty-base -t "$IMAGE" "$@"`

func makeImage(into layout, variables ...string) error {
	// The variables on the command line of an outer make would win over these.
	return script("../..", "make image", append(variables, "LAYOUT="+string(into), "VERSION="+version, "MAKEFLAGS=")...)
}

// script runs sh with this process's environment, and so with its caches.
func script(dir, text string, variables ...string) error {
	cmd := exec.CommandContext(context.Background(), "sh", "-ec", text)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), variables...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w\n%s", variables, text, err, out)
	}
	return nil
}

// startRegistry serves an empty one on loopback, until this process ends.
func startRegistry() (address string, _ error) {
	cmd := exec.CommandContext(context.Background(), crane, "registry", "serve", "--address=127.0.0.1:0")
	log, err := cmd.StderrPipe()
	if err != nil {
		return "", err
	}
	if _, err := controlplane.StartProcess(cmd); err != nil {
		return "", err
	}
	first, err := bufio.NewReader(log).ReadString('\n')
	_, port, ok := strings.Cut(strings.TrimSpace(first), "serving on port ")
	if !ok {
		return "", errors.Join(fmt.Errorf("crane registry serve: %s", first), err)
	}
	go func() { _, _ = io.Copy(io.Discard, log) }()
	return "127.0.0.1:" + port, nil
}
