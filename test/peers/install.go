package peers

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
)

// cached returns a folder in the user's cache, which it fills on first use.
//
// A conda prefix cannot be moved, so each attempt has a folder of its own, and
// the first to finish gets the link. An interrupted one is never used.
func cached(name string, fill func(prefix string) error) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "steadywatch", name)
	link := filepath.Join(dir, "installed")
	if _, err := os.Stat(link); err == nil {
		return link, nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	attempt, err := os.MkdirTemp(dir, "files-")
	if err != nil {
		return "", err
	}

	fmt.Fprintln(os.Stderr, "installing", dir)
	prefix := filepath.Join(attempt, "prefix")
	if err := fill(prefix); err != nil {
		return "", errors.Join(err, os.RemoveAll(attempt))
	}
	err = os.Symlink(prefix, link)
	if errors.Is(err, fs.ErrExist) {
		err = os.RemoveAll(attempt)
	}
	return link, err
}

func conda(ctx context.Context, prefix string, packages ...string) error {
	args := []string{"create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "-c", "conda-forge"}
	return run(ctx, "micromamba", append(args, packages...)...)
}

func run(ctx context.Context, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}
