package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// test/install builds the archives, and installs from them.

func TestVersionComesFromGitUnlessGiven(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "GIT_") {
			t.Setenv(name, "") // so that it is restored
			_ = os.Unsetenv(name)
		}
	}
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	git := func(line string) string {
		t.Helper()
		out, err := output(t.Context(), nil, "git", strings.Fields("-c user.name=test -c user.email= "+line)...)
		if err != nil {
			t.Fatal(err)
		}
		return out
	}
	check := func(given, want string) {
		t.Helper()
		if got, err := chooseVersion(t.Context(), given); got != want || (err != nil) != (want == "") {
			t.Errorf("given %q, got %q and %v, want %q", given, got, err, want)
		}
	}

	git("init")
	check("", "")
	check("v1.2.3-rc.1", "v1.2.3-rc.1")
	check("1.2.3", "")
	check("v1.2.3 -X main.x=y", "")
	git("commit --allow-empty -m one")
	git("tag other")
	check("", "v0.0.0-g"+git("rev-parse --short HEAD"))
	git("tag v1.2.3")
	check("", "v1.2.3")
	git("commit --allow-empty -m two")
	check("", "v1.2.3-1-g"+git("rev-parse --short HEAD"))
}

func TestPlatformsAreChosenByName(t *testing.T) {
	for list, want := range map[string][]platform{
		"":                                       supported,
		"windows/arm64, linux/amd64 linux/amd64": {{"windows", "arm64"}, {"linux", "amd64"}},
		"linux/amd64,linux":                      nil,
	} {
		if got, err := parsePlatforms(list); !slices.Equal(got, want) || (err != nil) != (want == nil) {
			t.Errorf("%q: got %v and %v, want %v", list, got, err, want)
		}
	}
}

func TestOnlyAnEarlierReleaseIsRemoved(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"notes.txt", checksumsName, manifestName, supported[0].archiveName("v0.0.1")} {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := removeRelease(dir); err != nil {
		t.Fatal(err)
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) != 1 || left[0].Name() != "notes.txt" {
		t.Errorf("left %v, with %v", left, err)
	}
}
