package manual_test

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"syscall"
)

func wrapsAProgram(r *reader, s sample) {
	r.createWidget("bolt")
	proxy := r.start(s.text)
	r.prints(proxy, "widget bolt")
	r.createWidget("nut")
	if server := r.prints(proxy, `widget nut from (\S+)\n`)[1]; server == cluster.Config().Host {
		r.t.Error("the program did not use the proxy")
	}
	proxy.Signal(syscall.SIGTERM).Exits(0)
}

func servesAsASidecar(r *reader, s sample) {
	r.createPod("web-0", nil)
	r.replace(":8080", "127.0.0.1:0")
	proxy := r.start(s.text)
	proxy.Answers("/livez", http.StatusOK, "")
	r.prints(r.start("kubectl --kubeconfig /run/steadywatch/kubeconfig get pods -w"), "web-0")
	stop(proxy)
}

// drillsAProgram plays one of the drills, which take minutes.
func drillsAProgram(r *reader, s sample) {
	r.createWidget("bolt")
	r.write("operator", ownProgram)
	command := s.text
	if s.starts(".* --probe ") {
		healthy := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		defer healthy.Close()
		command = regexp.MustCompile(`http://\S+`).ReplaceAllString(command, healthy.URL)
	}
	if command = strings.Replace(command, " --quick ", " ", 1); !strings.Contains(command, "--only") {
		command = strings.Replace(command, " -- ", " --only clean-close -- ", 1)
	}
	drill := r.start(command).Exits(0)
	r.prints(drill, "1 passed, 0 failed, 0 not tried.* on widgets.example.com")
	if s.starts(".* -v ") {
		drill.Await(drill.Stderr, "debug: .*watch")
	}
	if s.starts(".* --junit ") {
		r.output(`grep 'testcase name="clean-close"' drill.xml && grep 'widget bolt' operator.log`)
	}
}

func drillsKubectl(r *reader, s sample) {
	r.createPod("web-0", nil)
	r.shows(s.shows, r.start(s.text).Exits(1).Stdout.String)
}
