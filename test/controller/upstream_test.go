package controller

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

var upstream = flag.Bool("upstream", false, "run controller-runtime's own tests of its cache; GOFLAGS must allow Go to add their modules")

// Some of upstream's tests pass an empty configuration, and an informer that makes no request.
// If that informer were bypassed, they would reach whatever listens on localhost.
const noDial = `package cache_test

import ("context"; "net"; "k8s.io/client-go/rest")

func noDial() *rest.Config {
	return &rest.Config{Dial: func(context.Context, string, string) (net.Conn, error) { panic("a test without a server has dialled") }}
}
`

// TestUpstreamSuite gives upstream's files to the compiler as an overlay, with our constructor in
// place of theirs. None of them enters the checkout.
func TestUpstreamSuite(t *testing.T) {
	if !*upstream {
		t.Skip("make test-ctrlcache-upstream runs it")
	}
	module, err := controlplane.Output(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/controller-runtime")
	rig.Must(t, err)
	theirs := filepath.Join(strings.TrimSpace(module), "pkg", "cache")
	tests := testkit.Read(t, filepath.Join(theirs, "cache_test.go"))
	constructor := regexp.MustCompile(`\bcache\.New\b`)
	if !constructor.MatchString(tests) {
		t.Fatal("upstream's tests no longer name cache.New")
	}
	tests = constructor.ReplaceAllString(tests, "ctrlcache.New")
	tests = strings.Replace(tests, "import (", "import (\n\"github.com/steadywatch/steadywatch/ctrlcache\"", 1)
	tests = strings.ReplaceAll(tests, "&rest.Config{}", "noDial()")

	dir, here := t.TempDir(), testkit.Value(filepath.Abs("testdata"))
	overlay := map[string]string{}
	for name, text := range map[string]string{
		"cache_test.go": tests, "cache_suite_test.go": testkit.Read(t, filepath.Join(theirs, "cache_suite_test.go")), "dial_test.go": noDial,
	} {
		overlay[filepath.Join(here, name)] = filepath.Join(dir, name)
		rig.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	rig.Must(t, os.WriteFile(filepath.Join(dir, "overlay.json"), testkit.Value(json.Marshal(map[string]any{"Replace": overlay})), 0o600))
	suite := filepath.Join(dir, "suite")
	if out, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", filepath.Join(dir, "overlay.json"), "-o", suite, "./testdata").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}

	// The suite counts all Pods and Services of its cluster.
	cmd := exec.CommandContext(t.Context(), suite, "-test.v", "-ginkgo.no-color")
	cmd.Env = append(os.Environ(), "USE_EXISTING_CLUSTER=true", "KUBECONFIG="+controlplane.New(t, controlplane.Options{}).Kubeconfig())
	out, err := cmd.CombinedOutput()
	summary := regexp.MustCompile(`(?m)^(Ran [1-9].*|SUCCESS!.*|--- PASS.*)$`).FindAllString(string(out), -1)
	if err != nil || len(summary) < 3 {
		t.Fatalf("%v\n%s", err, out)
	}
	t.Log(filepath.Base(strings.TrimSpace(module)) + "\n" + strings.Join(summary, "\n"))
}
