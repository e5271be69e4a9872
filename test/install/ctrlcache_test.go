package install

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

// Only ctrlcache is the working tree's. The root module is the one that its go.mod requires, so
// this test needs the checkout's history.
func TestControllerCache(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t)
	rig.Must(t, os.CopyFS(d.path("program"), os.DirFS("testdata/controller")))
	d.setenv("ROOT", testkit.Value(filepath.Abs("../..")))
	d.setenv("CLONE", d.path("origin.git"))
	d.setenv("GONOSUMDB", "*")
	d.setenv("NAMESPACE", d.namespace)
	d.run(d.dir, `
		git clone --quiet --bare "$ROOT" "$CLONE"
		origin() { git --git-dir="$CLONE" --work-tree="$ROOT" -c user.name=test -c user.email= "$@"; }
		origin add --all
		origin commit --quiet --allow-empty --message 'The working tree'
		origin tag ctrlcache/`+tag)

	exports, _, _ := strings.Cut(manual(asLibrary), "go get")
	get := regexp.MustCompile(`(?m)^go get .*`).FindString(testkit.Read(t, "../../docs/guides/controllers.md"))
	fetched := d.run(d.path("program"), ownCache+"go mod init example.com/program\n"+exports+get+"@"+tag+"\n"+
		"go list -m -f '-replace={{.Path}}={{.Dir}}' "+module+" "+module+"/ctrlcache")
	if mod := d.read("program/go.mod"); !strings.Contains(mod, module+"/ctrlcache "+tag) || strings.Contains(mod, "replace") {
		t.Fatalf("go.mod:\n%s", mod)
	}
	// As in TestLibrary, only what git delivered is compiled from the module cache of its own.
	d.setenv("FETCHED", fetched)
	d.run(d.path("program"), `go mod edit $FETCHED; go build -mod=mod`)
	d.sees(d.command(d.path("program/program")).Start())
}
