package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	command       = "./cmd/steadywatch"
	archivePrefix = "steadywatch_"
)

type platform struct{ OS, Arch string }

var supported = []platform{
	{"linux", "amd64"},
	{"linux", "arm64"},
	{"darwin", "amd64"},
	{"darwin", "arm64"},
	{"windows", "amd64"},
	{"windows", "arm64"},
}

// parsePlatforms reads a list with commas or spaces. An empty one means all.
func parsePlatforms(list string) ([]platform, error) {
	var chosen []platform
	for name := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		i := slices.IndexFunc(supported, func(p platform) bool { return p.String() == name })
		if i < 0 {
			return nil, fmt.Errorf("unknown platform %q: choose from %v", name, supported)
		}
		if !slices.Contains(chosen, supported[i]) {
			chosen = append(chosen, supported[i])
		}
	}
	if len(chosen) == 0 {
		return supported, nil
	}
	return chosen, nil
}

func (p platform) String() string { return p.OS + "/" + p.Arch }

func (p platform) windows() bool { return p.OS == "windows" }

// Binary is the command's name in the archive.
func (p platform) Binary() string {
	if p.windows() {
		return "steadywatch.exe"
	}
	return "steadywatch"
}

// goTool runs the go command for p, with the newest dependencies and for its oldest
// processors, whatever the user's own settings are.
func (p platform) goTool(ctx context.Context, args ...string) (string, error) {
	newest, err := filepath.Abs("newest.work")
	if err != nil {
		return "", err
	}
	env := []string{"GOOS=" + p.OS, "GOARCH=" + p.Arch, "GOAMD64=v1", "GOARM64=v8.0", "CGO_ENABLED=0", "GOWORK=" + newest}
	return output(ctx, env, "go", args...)
}

// build returns what goes into the archive.
func (p platform) build(ctx context.Context, version string) ([]file, error) {
	scratch, err := os.MkdirTemp("", "steadywatch-dist-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)

	binary := filepath.Join(scratch, p.Binary())
	ldflags := "-ldflags=-s -w -X " + module + "/internal/cli.release=" + version
	if _, err := p.goTool(ctx, "build", "-trimpath", "-buildvcs=false", ldflags, "-o", binary, command); err != nil {
		return nil, err
	}
	files := []file{{name: binary, mode: 0o755}, {name: "LICENSE", mode: 0o644}, {name: "README.md", mode: 0o644}}
	for i, f := range files {
		if files[i].content, err = os.ReadFile(f.name); err != nil {
			return nil, err
		}
		files[i].name = filepath.Base(f.name)
	}
	notices, err := p.notices(ctx)
	return append(files, file{"THIRD_PARTY_LICENSES", 0o644, notices}), err
}
