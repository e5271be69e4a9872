package manual_test

import (
	"path/filepath"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/steadywatch/steadywatch/test/rig"
)

// applies runs the page's kubectl. What the manifests then do is for test/deploy.
func applies(r *reader, s sample) {
	folder, err := filepath.Abs(filepath.Join(root, "deploy"))
	rig.Must(r.t, err)
	r.replace("deploy/", folder+"/")
	server, err := cluster.Client.Discovery().ServerVersion()
	rig.Must(r.t, err)

	kubectl := r.start(s.text)
	if s.starts(".*sidecar") && version.MustParseGeneric(server.GitVersion).LessThan(version.MajorMinor(1, 29)) {
		kubectl.Exits(1).Await(kubectl.Stderr, "restartPolicy") // as the page warns
		return
	}
	r.prints(kubectl.Exits(0), `deployment.apps/\S+ created`)
}

// namesAStage is all that can be done without a container engine.
func namesAStage(r *reader, s sample) {
	containerfile := read(r.t, regexp.MustCompile(` -f (\S+)`).FindStringSubmatch(s.text)[1])
	if target := regexp.MustCompile(` --target (\S+)`).FindStringSubmatch(s.text); target != nil && !strings.Contains(containerfile, " AS "+target[1]+"\n") {
		r.t.Errorf("there is no stage %s", target[1])
	}
}
