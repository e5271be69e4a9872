// Dist builds the files of a release: an archive for each platform, their
// checksums, and a manifest for krew. The same source, version and Go release give
// the same bytes. Run it from the root of the module, as "make dist" does.
//
// It does not use GoReleaser, which does not collect the licences of the modules in
// a binary: that part would stay here, beside a second program to install and pin.
// This way, Go alone can rebuild a release and compare its checksums.
package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
)

const (
	module        = "github.com/steadywatch/steadywatch"
	checksumsName = "checksums.txt"
	manifestName  = "steadywatch.yaml" // krew wants the plugin's name
)

// release is what the manifest is made from.
type release struct {
	Version  string
	Archives []archive
}

type archive struct {
	platform
	Name, SHA256 string
}

func main() {
	dir := flag.String("dir", "dist", "write to this `directory`")
	version := flag.String("version", "", "stamp this `version` (default: from git describe)")
	platforms := flag.String("platforms", "", "build only for this `list`, such as linux/amd64,darwin/arm64")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *dir, *version, *platforms)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, dir, version, list string) error {
	platforms, err := parsePlatforms(list)
	if err != nil {
		return err
	}
	if version, err = chooseVersion(ctx, version); err != nil {
		return err
	}
	if err := removeRelease(dir); err != nil {
		return err
	}

	r := release{Version: version}
	var checksums, manifest bytes.Buffer
	for _, p := range platforms {
		name := p.archiveName(version)
		fmt.Fprintln(os.Stderr, filepath.Join(dir, name))
		files, err := p.build(ctx, version)
		if err != nil {
			return err
		}
		packed, err := p.pack(files)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name), packed, 0o644); err != nil {
			return err
		}
		sum := fmt.Sprintf("%x", sha256.Sum256(packed))
		fmt.Fprintf(&checksums, "%s  %s\n", sum, name)
		r.Archives = append(r.Archives, archive{p, name, sum})
	}
	if err := krewManifest.Execute(&manifest, r); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, manifestName), manifest.Bytes(), 0o644); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, checksumsName), checksums.Bytes(), 0o644)
}

// removeRelease leaves a directory with nothing of an earlier run, which might be
// published by mistake. Other files stay.
func removeRelease(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if name := entry.Name(); name == checksumsName || name == manifestName || strings.HasPrefix(name, archivePrefix+"v") {
			if err := os.Remove(filepath.Join(dir, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// output runs a program with more variables in its environment.
func output(ctx context.Context, env []string, program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", program, args[0], err, strings.TrimSpace(stderr.String()))
	}
	return strings.TrimSpace(string(out)), nil
}
