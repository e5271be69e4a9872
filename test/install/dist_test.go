package install

import (
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// fakeGoReleaser prints the version and the targets that it gets. TestArchive runs the real one.
const fakeGoReleaser = `echo "$VERSION" $(grep -o '[a-z]*_[a-z]*64')
	mkdir -p bin/goreleaser/krew
	touch bin/goreleaser/{"steadywatch_$VERSION",krew/steadywatch.yaml,checksums.txt}`

func TestDistChoosesTheVersionAndThePlatforms(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	run := func(script string) (string, error) {
		return shell(t.Context(), dir, `git() { command git -c user.name=test -c user.email= "$@"; }
			dist() { "$CLONE/.ci/dist" "$PWD/fake"; }
			`+script, "CLONE="+clone, "FAKE="+fakeGoReleaser, "PLATFORMS=linux/amd64")
	}
	commit := testkit.Value(run(`cp "$CLONE/.goreleaser.yaml" .; printf '#!/usr/bin/env bash\n%s\n' "$FAKE" >fake; chmod +x fake
		mkdir dist; touch dist/notes.txt; git init -q; git commit -q --allow-empty -m one; git tag other; git rev-parse --short HEAD`))

	for _, step := range []struct{ script, want, refusal string }{
		{script: `GIT_DIR=none dist`, refusal: "give a version"},
		{script: `VERSION=1.2.3 dist`, refusal: "is not like"},
		{script: `VERSION='v1.2.3 -X main.x=y' dist`, refusal: "is not like"},
		{script: `PLATFORMS=linux/amd64,linux dist`, refusal: `unknown platform "linux"`},
		{script: `dist`, want: "v0.0.0-g" + commit + " linux_amd64"},
		{script: `VERSION=v1.2.3-rc.1 dist`, want: "v1.2.3-rc.1 linux_amd64"},
		{script: `git tag v1.2.3; PLATFORMS='windows/arm64, linux/amd64 linux/amd64' dist`, want: "v1.2.3 linux_amd64 windows_arm64"},
		{script: `PLATFORMS= dist`, want: "v1.2.3 linux_amd64 linux_arm64 darwin_amd64 darwin_arm64 windows_amd64 windows_arm64"},
		{script: `echo $(ls dist)`, want: "checksums.txt notes.txt steadywatch.yaml steadywatch_v1.2.3"},
		{script: `git commit -q --allow-empty -m two; dist | sed "s/$(git rev-parse --short HEAD)/HEAD/"`, want: "v1.2.3-1-gHEAD linux_amd64"},
	} {
		got, err := run("export LC_ALL=C; " + step.script)
		if got != step.want || (err != nil) != (step.refusal != "") || err != nil && !strings.Contains(err.Error(), step.refusal) {
			t.Errorf("%s: got %q and %v, want %q and %q", step.script, got, err, step.want, step.refusal)
		}
	}
}
