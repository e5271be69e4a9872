package install

import (
	"encoding/json"
	"testing"

	"github.com/steadywatch/steadywatch/test/rig"
)

// Otherwise the library would be tested with other dependencies than it is released
// with, and all that builds on one of them would be compiled twice.
func TestBothModulesRequireTheSameVersions(t *testing.T) {
	t.Parallel()
	released, tested := requirements(t, "../.."), requirements(t, "..")
	if len(released) == 0 {
		t.Fatal("go.mod requires nothing")
	}
	for path, version := range released {
		if other, ok := tested[path]; ok && other != version {
			t.Errorf("%s is at %s in go.mod, and at %s in test/go.mod", path, version, other)
		}
	}
}

func requirements(t *testing.T, dir string) map[string]string {
	t.Helper()
	out, err := shell(t.Context(), dir, "go mod edit -json")
	rig.Must(t, err)
	var file struct {
		Require []struct{ Path, Version string }
	}
	rig.Must(t, json.Unmarshal([]byte(out), &file))
	versions := make(map[string]string)
	for _, r := range file.Require {
		versions[r.Path] = r.Version
	}
	return versions
}
