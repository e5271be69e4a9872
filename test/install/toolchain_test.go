package install

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// toolchain is the environment of a user who has a new home, but keeps Go's
// settings and caches. Git can reach nothing but files.
var toolchain []string

func newToolchain(ctx context.Context, home string) ([]string, error) {
	out, err := exec.CommandContext(ctx, "go", "env", "-json", "GOENV", "GOPATH", "GOCACHE", "GOMODCACHE", "GOPROXY").Output()
	if err != nil {
		return nil, fmt.Errorf("go env: %w", err)
	}
	var settings map[string]string
	if err := json.Unmarshal(out, &settings); err != nil {
		return nil, err
	}
	// Another module cache is filled from this one, and nothing is fetched directly.
	proxies := slices.DeleteFunc(strings.Split(strings.ReplaceAll(settings["GOPROXY"], "|", ","), ","), func(p string) bool { return p == "direct" })
	settings["GOPROXY"] = strings.Join(slices.Insert(proxies, 0, "file://"+filepath.Join(settings["GOMODCACHE"], "cache", "download")), ",")

	// A git hook's variables would point git at the checkout, and make's would reach make dist.
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "GIT_") || strings.HasPrefix(entry, "MAKE") || strings.HasPrefix(entry, "VERSION=")
	})
	for name, value := range settings {
		env = append(env, name+"="+value)
	}
	return append(env, "HOME="+home, "GOWORK=off", "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1"), nil
}

// shell runs a script in bash, with the toolchain, and returns its standard output.
func shell(ctx context.Context, dir, script string, env ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "bash", "-euc", script)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, slices.Concat(toolchain, env), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s\n%w\n%s%s", script, err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

// cloneWorkingTree commits the files as they are to a new repository, tags that,
// and clones it. The checkout's own repository, if there is one, is not touched.
func cloneWorkingTree(ctx context.Context, dir string) error {
	root, err := filepath.Abs("../..")
	if err != nil {
		return err
	}
	_, err = shell(ctx, dir, `
		git init --quiet --bare origin.git
		origin() { git --git-dir=origin.git --work-tree="$ROOT" -c user.name=test -c user.email= "$@"; }
		origin add --all
		origin commit --quiet --message 'The working tree'
		origin tag "$TAG"
		git clone --quiet origin.git "$CLONE"`, "ROOT="+root, "TAG="+tag, "CLONE="+clone)
	return err
}
