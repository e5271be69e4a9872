package install

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// run runs a script with the toolchain, with the workspace as its home.
func (d *workspace) run(dir, script string) string {
	d.Helper()
	out, err := shell(d.Context(), dir, script, append(d.env, "HOME="+d.dir)...)
	rig.Must(d, err)
	return out
}

// checkInstalled checks a command, given as its first words.
func (d *workspace) checkInstalled(program string, words ...string) {
	d.Helper()
	if got := d.command(program, append(words, "version")...).Output(); !strings.HasPrefix(got, "steadywatch "+tag+" ") {
		d.Errorf("its version is %q, want %s", got, tag)
	}
	d.sees(d.follow(program, words...))
}

func (d *workspace) checkPlugin() {
	d.Helper()
	if help := d.command(kubectl, "steadywatch", "follow", "--help").Output(); !strings.Contains(help, "\n  kubectl steadywatch follow RESOURCE") {
		d.Errorf("the help does not speak of kubectl steadywatch:\n%s", help)
	}
	if !controlplane.Before("1.26") { // Older ones complete no plugin.
		d.offers(func() []string { return d.tab(kubectl, "steadywatch follow cm fi") }, "first")
	}
	d.checkInstalled(kubectl, "steadywatch")
}

func TestGoInstall(t *testing.T) {
	t.Parallel()
	newWorkspace(t).checkInstalled(binary)
}

func TestKubectlPlugin(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t)
	rig.Must(t, os.Symlink(binary, d.path("steadywatch")))
	d.setenv("PATH", searchPath(d.dir))
	if got := d.run(d.dir, manual(asPlugin)); !strings.Contains(got, "first") {
		t.Errorf("the manual's commands printed %q", got)
	}
	d.checkPlugin()
}

const ownCache = `export GOMODCACHE="$HOME/modules" GOFLAGS="-modcacherw -mod=mod"` + "\n"

// The module comes through git into a cache of its own, so that the user's never
// holds a version that was not released.
func TestLibrary(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t)
	rig.Must(t, os.CopyFS(d.path("program"), os.DirFS("testdata/program")))
	d.setenv("CLONE", clone)
	d.setenv("GONOSUMDB", "*") // The dependencies come from the user's cache, where they were checked.
	d.run(d.path("program"), ownCache+"go mod init example.com/program\n"+manual(asLibrary))
	if mod := d.read("program/go.mod"); !strings.Contains(mod, module+" "+tag) || strings.Contains(mod, "replace") {
		t.Fatalf("go.mod:\n%s", mod)
	}
	if strings.Contains(d.read("modules/"+module+"@"+tag+"/go.mod"), "controller-runtime") {
		t.Error("users of the root module inherit controller-runtime")
	}

	if *dist {
		// With -trimpath, it shares the archive's compiled packages.
		d.run(d.path("program"), ownCache+"CGO_ENABLED=0 go build -trimpath")
	} else {
		// Go would compile every dependency again for their new place. So take only
		// what git delivered from there.
		d.setenv("FETCHED", filepath.Join(d.dir, "modules", module+"@"+tag))
		d.run(d.path("program"), `go mod edit -replace "`+module+`=$FETCHED"; go build -mod=mod`)
	}
	d.sees(d.command(d.path("program/program")).Start())
}
