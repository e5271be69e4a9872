package manual_test

import (
	"path"
	"regexp"
	"strings"
)

// isAppliedBy names the test of test/deploy that gives the same file to kubectl apply.
func isAppliedBy(test string) func(*reader, sample) {
	return func(r *reader, s sample) {
		_, manifest, _ := strings.Cut(s.text, " -f ")
		if read(r.t, manifest) == "" || !r.hasTest("test/deploy", "^"+test+"$") || !strings.Contains(r.testsOf("test/deploy"), path.Base(manifest)) {
			r.t.Errorf("test/deploy has no %s, or does not read %s", test, manifest)
		}
	}
}

// namesAStage is all that can be done without a container engine.
func namesAStage(r *reader, s sample) {
	containerfile := read(r.t, regexp.MustCompile(` -f (\S+)`).FindStringSubmatch(s.text)[1])
	if target := regexp.MustCompile(` --target (\S+)`).FindStringSubmatch(s.text); target != nil && !strings.Contains(containerfile, " AS "+target[1]+"\n") {
		r.t.Errorf("there is no stage %s", target[1])
	}
}
