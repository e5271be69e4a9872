package controlplane

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
)

// Prometheus returns the path of the one in PATH, or else of conda-forge's, which
// it installs in the user's cache on first use.
func Prometheus(ctx context.Context) (string, error) {
	if path, err := exec.LookPath("prometheus"); err == nil {
		return path, nil
	}
	bin, err := Install(ctx, "prometheus", func(files string) (string, error) { return FromConda(ctx, files, "prometheus>=2.26") })
	if err != nil {
		return "", fmt.Errorf("install Prometheus (or put it in PATH): %w", err)
	}
	return exec.LookPath(filepath.Join(bin, "prometheus"))
}
