package manual_test

import (
	"os"
	"path"
	"regexp"
	"strings"

	"github.com/steadywatch/steadywatch/test/rig"
)

// inClone runs a script at the top of the repository, with the caches of this process.
func (r *reader) inClone(script string) string {
	r.t.Helper()
	p := rig.Command(r.t, "sh", "-c", script).In(root).Env(os.Environ()...).Env("MAKEFLAGS=").Start()
	<-p.Done() // It may have to compile.
	return p.Exits(0).Stdout.String()
}

// hasTarget cannot run the target: the suite itself runs under make, and most take minutes.
func hasTarget(r *reader, s sample) {
	// For a folder that has the name of a target, make only says that there is nothing to do.
	if plan := r.inClone(strings.Replace(s.text, "make ", "make -n ", 1)); plan == "" || strings.Contains(plan, "Nothing to be done") {
		r.t.Errorf("make would do nothing: %s", plan)
	}
	for _, variable := range regexp.MustCompile(`\b([A-Z_]+)=`).FindAllStringSubmatch(s.text, -1) {
		if !strings.Contains(read(r.t, "Makefile"), variable[1]) {
			r.t.Errorf("the Makefile knows no %s", variable[1])
		}
	}
}

// isInInstall is for a line that test/install runs from its own page.
func isInInstall(r *reader, s sample) {
	if !strings.Contains(read(r.t, "docs/guides/install.md"), "\n    "+s.text+"\n") {
		r.t.Error("docs/guides/install.md does not have this command")
	}
}

// printsInClone returns a check that a command's output has this text.
func printsInClone(want string) func(*reader, sample) {
	return func(r *reader, s sample) {
		if got := r.inClone(s.text); !strings.Contains(got, want) {
			r.t.Errorf("%q is not in:\n%s", want, got)
		}
	}
}

// selectsATest is for a go test, whose test make test has run already or must not.
func selectsATest(r *reader, s sample) {
	dir, name := "", "."
	words := strings.Fields(s.text)
	for i, word := range words {
		switch {
		case word == "-C":
			dir = words[i+1]
		case word == ".", strings.HasPrefix(word, "./"):
			dir = path.Join(dir, word)
		case word == "-run", word == "-bench", word == "-fuzz":
			name = strings.Trim(words[i+1], "'")
		}
	}
	if !r.hasTest(dir, name) {
		r.t.Errorf("no test in %s matches %s", dir, name)
	}
}

func (r *reader) hasTest(dir, pattern string) bool {
	r.t.Helper()
	for _, test := range regexp.MustCompile(`(?m)^func ((?:Test|Benchmark|Fuzz)\w+)`).FindAllStringSubmatch(r.testsOf(dir), -1) {
		if regexp.MustCompile(pattern).MatchString(test[1]) {
			return true
		}
	}
	return false
}

func (r *reader) testsOf(dir string) string {
	r.t.Helper()
	var source strings.Builder
	for _, name := range files(r.t, ".go") {
		if path.Dir(name) == dir && strings.HasSuffix(name, "_test.go") {
			source.WriteString(read(r.t, name))
		}
	}
	return source.String()
}

// runBy names the test that takes a sample from its page.
func runBy(dir, test string) func(*reader, sample) {
	return func(r *reader, s sample) {
		if s.inline {
			r.t.Errorf("%s reads only blocks, so this needs a check of its own", test)
		}
		page, _, _ := strings.Cut(s.place, ":")
		if !r.hasTest(dir, "^"+test+"$") || !strings.Contains(r.testsOf(dir), path.Base(page)) {
			r.t.Errorf("%s has no %s, or does not read %s", dir, test, page)
		}
		r.compared = true
	}
}

// isADiagram has nothing to run.
func isADiagram(*reader, sample) {}

// isAScript cannot run the script, which runs this suite.
func isAScript(r *reader, s sample) { r.inClone("test -x " + s.text + " && bash -n " + s.text) }

func isAGoCommand(r *reader, s sample) { r.inClone("go help" + strings.TrimPrefix(s.text, "go")) }

func printsTheVersion(r *reader, s sample) { r.prints(r.start(s.text).Exits(0), `^steadywatch \S+`) }

func loadsInBash(r *reader, s sample) {
	r.write("bashrc", s.text+"\ncomplete -p steadywatch\n")
	r.prints(r.start("bash bashrc").Exits(0), "complete .*-F ")
}

// printsAScript runs only our part of the line, since the shell may not be installed.
func printsAScript(r *reader, s sample) {
	ours := regexp.MustCompile(`steadywatch completion (\w+)`).FindStringSubmatch(s.text)
	r.prints(r.start(ours[0]).Exits(0), "# "+ours[1]+" completion for steadywatch")
}

// isAProgram does not run the go install, which would fetch the latest release.
func isAProgram(r *reader, s sample) {
	pkg := strings.TrimSuffix(strings.TrimPrefix(s.text, "go install "), "@latest")
	if name := r.inClone("go -C test list -find -f '{{.Name}}' " + pkg); name != "main\n" {
		r.t.Errorf("%s is package %s", pkg, name)
	}
}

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
