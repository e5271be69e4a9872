package install

import (
	"os"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/test/rig"
)

// linked prints each module in a program, with its version.
const linked = `go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}}{{end}}{{end}}' `

// modules runs a script that prints a module and its version on each line.
func modules(t *testing.T, dir, script string) map[string]string {
	t.Helper()
	out, err := shell(t.Context(), dir, script)
	rig.Must(t, err)
	versions := map[string]string{}
	for line := range strings.Lines(out) {
		path, version, _ := strings.Cut(strings.TrimSpace(line), " ")
		versions[path] = version
	}
	if versions["k8s.io/client-go"] == "" {
		t.Fatalf("%s does not list client-go:\n%s", script, out)
	}
	return versions
}

func TestReleasesUseTheVersionsThatAreTested(t *testing.T) {
	t.Parallel()
	tested := modules(t, clone+"/test", linked+module+"/cmd/steadywatch")
	for path, version := range modules(t, clone, `GOWORK="$PWD/newest.work" `+linked+"./cmd/steadywatch") {
		if tested[path] != version {
			t.Errorf("%s is at %s with newest.work, and at %q in test/go.mod", path, version, tested[path])
		}
	}
	// A new sum would give the release a version that ends in "dirty".
	if changed, err := shell(t.Context(), clone, "git status --porcelain"); err != nil || changed != "" {
		t.Errorf("go changed %q, with %v", changed, err)
	}
}

func TestOlderOperatorsCompileAndKeepTheirVersions(t *testing.T) {
	for _, version := range []string{"v0.22.0", "v0.23.0"} {
		t.Run(version, func(t *testing.T) {
			dir := t.TempDir()
			rig.Must(t, os.CopyFS(dir, os.DirFS("testdata/operator")))
			const framework = "sigs.k8s.io/controller-runtime"
			before := modules(t, dir, "go mod init example.com/operator; go get "+framework+"@"+version+"\n"+
				linked+"-mod=mod "+framework+" "+framework+"/pkg/metrics/filters")
			after := modules(t, dir, "go mod edit -require "+module+"@"+tag+" -replace '"+module+"="+clone+"'; go build -mod=mod\n"+linked)
			for path, version := range before {
				// bbolt raises these, and they stay compatible.
				if after[path] != version && !strings.HasPrefix(path, "golang.org/x/") && !strings.HasPrefix(path, "github.com/spf13/") {
					t.Errorf("%s went from %s to %s", path, version, after[path])
				}
			}
		})
	}
}
