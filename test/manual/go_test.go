package manual_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"net/http"
	"slices"
	"strings"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

// startGo runs a function of package samples, which must hold the sample word for word.
func (r *reader) startGo(function string, s sample) *rig.Process {
	r.t.Helper()
	for _, name := range files(r.t, ".go") {
		if !strings.HasPrefix(name, "test/manual/samples/") {
			continue
		}
		source := read(r.t, name)
		file, err := parser.ParseFile(token.NewFileSet(), name, source, 0)
		testkit.Must(r.t, err)
		for _, declaration := range file.Decls {
			if f, ok := declaration.(*ast.FuncDecl); ok && f.Name.Name == function {
				body := strings.ReplaceAll(source[f.Body.Pos()-file.FileStart:f.Body.End()-file.FileStart], "\n\t", "\n")
				if !strings.Contains(body, "\n"+s.text+"\n") {
					r.t.Fatalf("the sample at %s is not in %s of %s:\n%s", s.place, function, name, s.text)
				}
				return r.start("samples " + function)
			}
		}
	}
	r.t.Fatal("package samples has no function ", function)
	return nil
}

// goPrints returns a check that a function prints this, given one Pod.
func goPrints(function, pattern string) func(*reader, sample) {
	return func(r *reader, s sample) {
		r.createPod("web-0", appWeb)
		r.prints(r.startGo(function, s), pattern)
	}
}

func resumes(r *reader, s sample) {
	r.createPod("web-0", nil)
	first := r.startGo("resume", s)
	r.prints(first, "ADDED shop web-0")
	stop(first)

	r.deletePod("web-0")
	second := r.startGo("resume", s)
	r.prints(second, "DELETED shop web-0")
	if again := second.Stdout.Lines("ADDED " + r.shop); len(again) > 0 {
		r.t.Errorf("the second run repeated %q", again)
	}
}

func answersInAnOutage(r *reader, s sample) {
	r.createPod("web-0", nil)
	proxy := r.throughFaults()
	first := r.startGo("cachePods", s)
	r.prints(first, "1 pending <nil>")
	stop(first)

	proxy.Inject(faults.Status(http.StatusServiceUnavailable))
	r.prints(r.startGo("cachePods", s), "1 pending <nil>")
}

// runsAsAProgram builds the sample as it stands, as its reader would.
func runsAsAProgram(r *reader, s sample) {
	r.write("main.go", s.text+"\n")
	r.inClone("go -C test build -o " + r.dir + "/program " + r.dir + "/main.go")
	r.createPod("web-0", nil)
	r.prints(r.start("./program"), "ADDED shop web-0")
}

func followsThroughAnOutage(r *reader, s sample) {
	r.createPod("web-0", appWeb)
	r.createPod("other", nil)
	proxy := r.throughFaults()
	program := r.startGo("followPods", s)
	var want string
	expect := func(lines string) {
		want += lines
		eventually(r.t, want, program.Stdout.String)
	}
	expect("ADDED web-0 Pending\n")
	r.setStatus("web-0", ready)
	r.deletePod("web-0")
	expect("MODIFIED web-0 Running\nMODIFIED web-0 Running\nDELETED web-0 Running\n")
	proxy.Away(func() { r.createPod("web-1", appWeb) })
	expect("ADDED web-1 Pending\n")
}

// matchesAnInformer requires the same lines from an informer, a Watcher and a healed informer.
func matchesAnInformer(r *reader, watcher sample) {
	r.createPod("web-0", nil)
	r.createPod("web-1", nil)
	proxies := []*rig.Proxy{r.throughFaults()}
	programs := []*rig.Process{r.start("samples plainInformer")}
	for function, s := range map[string]sample{"likeAnInformer": watcher, "healedInformer": r.with[0]} {
		proxies = append(proxies, r.throughFaults())
		programs = append(programs, r.startGo(function, s))
	}
	var want []string
	expect := func(lines ...string) { // in any order, as an informer's lists have none
		want = slices.Sorted(slices.Values(append(want, lines...)))
		for _, p := range programs {
			eventually(r.t, want, func() []string {
				return slices.Sorted(strings.SplitSeq(strings.TrimSpace(p.Stdout.String()), "\n"))
			})
		}
	}
	expect("added web-0", "added web-1", "synced with 2 pods")
	r.setStatus("web-0", ready)
	r.setStatus("web-0", notReady)
	r.createPod("web-2", nil)
	r.deletePod("web-2")
	expect("changed web-0 from Pending to Running", "added web-2", "deleted web-2 while Pending")

	// A deletion in a gap of the history gives the informer a DeletedFinalStateUnknown.
	var outages []*faults.Injection
	for _, proxy := range proxies {
		outage := proxy.Inject(faults.Status(http.StatusServiceUnavailable), faults.Interrupt())
		proxy.AwaitFired(outage, 1)
		outages = append(outages, outage)
	}
	r.deletePod("web-0")
	r.setStatus("web-1", failed)
	for i, proxy := range proxies {
		proxy.Inject(faults.ExpiredEvent())
		outages[i].Lift()
	}
	expect("deleted web-0 while Running", "changed web-1 from Pending to Failed")
}
