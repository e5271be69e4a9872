package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

func TestTheHealLineIsForAShellAndHasNoSecret(t *testing.T) {
	for command, want := range map[string]string{
		"python|controller.py|--namespace=shop":                "python controller.py --namespace=shop",
		"sh|-c|echo it's $HOME; ./run|":                        `sh -c 'echo it'\''s $HOME; ./run' ''`,
		"./operator|--token|s3cr3t|--api-key=s3cr3t|-v":        "./operator --token REDACTED --api-key=REDACTED -v",
		"env|DB_PASSWORD=s3cr3t|./operator|nats://u:s3cr3t@db": "env DB_PASSWORD=REDACTED ./operator nats://REDACTED@db",
		"sh|-c|run --password s3cr3t -H Bearer s3cr3t":         "sh -c 'run --password REDACTED -H Bearer REDACTED'",
		"env|SECRET_KEY=s3cr3t|./operator":                     "env SECRET_KEY=REDACTED ./operator",
		"env|DB_PASS=s3 cr&3t|./operator|--password=s3 cr3t":   "env DB_PASS=REDACTED ./operator --password=REDACTED",
		`sh|-ec|TOKEN="s3 cr3t" run --password "s3 cr3t" -v`:   "sh -ec 'TOKEN=REDACTED run --password REDACTED -v'",
		"sh|-c|export TOKEN=s3cr3t; PASSWORD='s3 cr3t' run":    "sh -c 'export TOKEN=REDACTED; PASSWORD=REDACTED run'",
		`./operator|--config={"token": "s3 cr3t"}|--bypass=on`: `./operator '--config={"token": REDACTED}' --bypass=on`,
		"python|-c|print('é\\n')\nrun()\x1b1":                  `python -c $'print(\'\303\251\\n\')\nrun()\0331'`,
		"kubectl|get|secret|db|--token-file=/run/token|-w":     "kubectl get secret db --token-file=/run/token -w",
	} {
		d := drillCommand{app: &app{name: "steadywatch"}, command: strings.Split(command, "|")}
		testkit.Equal(t, d.healLine([]string{"--restart"}), "steadywatch proxy --restart -- "+want)
	}
}

func TestTheHealLineStaysInTheDrilledContextAndNamespace(t *testing.T) {
	d := drillCommand{app: &app{name: "steadywatch"}, command: []string{"./operator"}, namespace: "shop"}
	d.connection.overrides.CurrentContext = "test"
	testkit.Equal(t, d.healLine(nil), "steadywatch proxy --context test --namespace shop -- ./operator")
}

func TestTheHealLineOfAProxyOnlyMendsItsFlags(t *testing.T) {
	const lacking = "--expect pods --restart --abandon-after 5s --listen :17080"
	for command, want := range map[string]string{
		"steadywatch proxy --token s3cr3t -- ./op -- -v": "steadywatch proxy --token REDACTED " + lacking + " --namespace shop -- ./op -- -v",
		"kubectl steadywatch proxy -n bank -- ./op":      "kubectl steadywatch proxy -n bank " + lacking + " -- ./op",
		"env A=1 bin/steadywatch proxy -nbank -- ./op":   "env A=1 bin/steadywatch proxy -nbank " + lacking + " -- ./op",
		"./op proxy -- -v":                          "steadywatch proxy --namespace shop " + lacking + " -- ./op proxy -- -v",
		"steadywatch proxy " + lacking + " -- ./op": "",

		"steadywatch proxy --restart --abandon-after 60s --listen=:80 --expect=jobs -- ./op":   "steadywatch proxy --restart --listen=:80 --expect=jobs --expect pods --abandon-after 5s --namespace shop -- ./op",
		"steadywatch proxy --abandon-after=1m --listen :80 --expect pods,jobs -- ./op":         "steadywatch proxy --listen :80 --expect pods,jobs --restart --abandon-after 5s --namespace shop -- ./op",
		"steadywatch proxy --restart=false --expect pods --abandon-after 5s -n a -- ./op":      "steadywatch proxy --expect pods --abandon-after 5s -n a --restart --listen :17080 -- ./op",
		"steadywatch proxy --restart --expect jobs --expect pods --abandon-after 0m5s -- ./op": "", // --listen alone heals nothing.
	} {
		d := drillCommand{app: &app{name: "steadywatch"}, command: strings.Fields(command), namespace: "shop"}
		testkit.Equal(t, d.healLine(strings.Fields(lacking)), want)
	}
}

func TestTheHealLineNeverRaisesMaxSilence(t *testing.T) {
	for has, want := range map[string]string{"10s": "", "0m30s": "", "2m": "steadywatch proxy --max-silence 30s -- ./op"} {
		d := drillCommand{app: &app{name: "steadywatch"}, command: []string{"steadywatch", "proxy", "--max-silence", has, "--", "./op"}}
		testkit.Equal(t, d.healLine([]string{"--max-silence", "30s"}), want, has)
	}
}

func TestAProbeIsMadeAsByTheKubelet(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", r.URL.Query().Get("to"))
		w.WriteHeader(testkit.Value(strconv.Atoi(r.URL.Path[1:])))
	}))
	defer server.Close()
	for path, want := range map[string]string{
		"/200": "<nil>", "/404": "it answers 404", "/503": "it answers 503",
		"/307?to=/200": "<nil>", "/307?to=/503": "it answers 503", "/307?to=%23again": "it redirects 10 times",
		"/307?to=" + strings.Replace(server.URL, "127.0.0.1", "localhost", 1) + "/503": "<nil>",
	} {
		testkit.Equal(t, fmt.Sprint(probe(t.Context(), server.URL+path)), want)
	}
	server.Close()
	if err := probe(t.Context(), server.URL+"/200?token=s3cr3t"); err == nil || strings.Contains(err.Error(), "s3cr3t") {
		t.Errorf("with no server: %v", err)
	}
}
