package controlplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	utilversion "k8s.io/apimachinery/pkg/util/version"
)

const setupEnvtest = "sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3"

var versionPattern = regexp.MustCompile(`^1\.\d+$`)

// Version is the Kubernetes minor version to test against: KUBERNETES_VERSION,
// or else 1.34. It has no say over the binaries in KUBEBUILDER_ASSETS.
func Version() string { return cmp.Or(os.Getenv("KUBERNETES_VERSION"), "1.34") }

// Before reports whether [Version] is older than a minor version, such as "1.30".
func Before(minor string) bool {
	version, err := utilversion.ParseMajorMinor(Version()) // Start reports that error.
	return err == nil && version.LessThan(utilversion.MustParseMajorMinor(minor))
}

// Kubectl returns the path of a kubectl of [Version], installing it if need be.
func Kubectl(ctx context.Context) (string, error) { return find(ctx, "kubectl", "") }

// find looks in KUBEBUILDER_ASSETS, or else in the user's cache, which it fills
// on first use.
func find(ctx context.Context, program, version string) (string, error) {
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		path, err := exec.LookPath(filepath.Join(assets, program))
		if err != nil {
			return "", fmt.Errorf("KUBEBUILDER_ASSETS has no %s: %w", program, err)
		}
		return path, nil
	}

	version = cmp.Or(version, Version())
	if !versionPattern.MatchString(version) {
		return "", fmt.Errorf("invalid Kubernetes version %q: want a minor version, such as 1.34", version)
	}
	bin, err := Install(ctx, "kubernetes-"+version, func(files string) (string, error) {
		if _, err := exec.LookPath("micromamba"); err != nil {
			return Output(ctx, "go", "run", setupEnvtest, "use", version+".x", "--bin-dir", files, "--print", "path")
		}
		return FromConda(ctx, files, "kubernetes-server="+version, "kubernetes-client="+version)
	})
	if err != nil {
		return "", fmt.Errorf("install Kubernetes %s (or set KUBEBUILDER_ASSETS to a folder with %s): %w", version, program, err)
	}
	return exec.LookPath(filepath.Join(bin, program))
}

// Install returns a folder of programs in the user's cache, and downloads them on first
// use. The link to it is made last, so an interrupted install is never
// mistaken for a finished one.
func Install(ctx context.Context, name string, download func(files string) (bin string, _ error)) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "steadywatch", name)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	unlock, err := lock(ctx, dir)
	if err != nil {
		return "", err
	}
	defer unlock()

	link, files := filepath.Join(dir, "bin"), filepath.Join(dir, "files")
	if _, err := os.Stat(link); err == nil {
		return os.Readlink(link)
	}
	if err := errors.Join(os.RemoveAll(link), os.RemoveAll(files)); err != nil {
		return "", err
	}

	fmt.Fprintln(os.Stderr, "installing", dir)
	bin, err := download(files)
	if err != nil {
		return "", err
	}
	return bin, os.Symlink(bin, link)
}

// FromConda is a download for [Install].
func FromConda(ctx context.Context, dir string, packages ...string) (bin string, err error) {
	create := []string{"create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "-c", "conda-forge"}
	_, err = Output(ctx, "micromamba", append(create, packages...)...)
	return filepath.Join(dir, "bin"), err
}

// Output runs a program, and returns what it printed.
func Output(ctx context.Context, program string, args ...string) (string, error) {
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	process, err := StartProcess(cmd)
	if err == nil {
		err = process.Wait()
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(stdout.String()), nil
}
