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

func TestTheHealLineOfAProxyOnlyAddsFlags(t *testing.T) {
	for command, want := range map[string]string{
		"steadywatch proxy --token s3cr3t -- ./operator -- -v": "steadywatch proxy --token REDACTED --restart -- ./operator -- -v",
		"kubectl steadywatch proxy -- ./operator":              "kubectl steadywatch proxy --restart -- ./operator",
		"./operator proxy -- -v":                               "steadywatch proxy --restart -- ./operator proxy -- -v",
	} {
		d := drillCommand{app: &app{name: "steadywatch"}, command: strings.Fields(command)}
		testkit.Equal(t, d.healLine([]string{"--restart"}), want)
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
