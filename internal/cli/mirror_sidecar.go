package cli

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/charmap"

	"github.com/steadywatch/steadywatch/internal/mirror"
	"github.com/steadywatch/steadywatch/internal/rule"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

// ignoredVariables are those of k8s-sidecar that have no effect. Our watches heal and repeat
// nothing, so nothing is polled or timed out. A reload must not be lost, so it is always retried. The
// rest are settings of Python.
var ignoredVariables = strings.Fields(`
	SLEEP_TIME ERROR_THROTTLE_SLEEP WATCH_SERVER_TIMEOUT WATCH_CLIENT_TIMEOUT IGNORE_ALREADY_PROCESSED
	REQ_RETRY_TOTAL REQ_RETRY_CONNECT REQ_RETRY_READ REQ_RETRY_BACKOFF_FACTOR ENABLE_5XX
	DISABLE_X509_STRICT_VERIFICATION REQUESTS_CA_BUNDLE LOG_TZ LOG_CONFIG`)

var plainNumber = regexp.MustCompile(`^[\d.]+$`)

// sidecar is what --k8s-sidecar sets that no flag can.
type sidecar struct {
	on                     bool
	userFile, passwordFile string
	names                  []string
}

func variable(name string) string { return strings.TrimSpace(os.Getenv(name)) }

func isTrue(name string) bool { return strings.EqualFold(variable(name), "true") }

func listIn(name string) []string {
	return strings.Fields(strings.ReplaceAll(variable(name), ",", " "))
}

// fromSidecarVariables gives a value to each flag that has none, and returns the arguments.
func (f *mirrorFlags) fromSidecarVariables(flags *pflag.FlagSet, args []string) ([]string, error) {
	resources := strings.Replace(strings.ToLower(cmp.Or(variable("RESOURCE"), "configmap")), "both", "configmap,secret", 1)
	if len(args) > 0 || variable("LABEL") == "" || variable("FOLDER") == "" {
		return nil, usagef("--k8s-sidecar needs the variables LABEL and FOLDER, and takes no arguments")
	}
	values := map[string][]string{
		"selector":                 {strings.TrimSuffix(variable("LABEL")+"="+variable("LABEL_VALUE"), "=")},
		"namespace":                listIn("NAMESPACE"),
		"dir":                      {variable("FOLDER")},
		"folder-annotation":        {cmp.Or(variable("FOLDER_ANNOTATION"), "k8s-sidecar-target-directory")},
		"allow-dir":                listIn("STEADYWATCH_ALLOW_DIRS"),
		"download-from":            listIn("STEADYWATCH_DOWNLOAD_FROM"),
		"unique-names":             {fmt.Sprint(isTrue("UNIQUE_FILENAMES"))},
		"mode":                     {cmp.Or(variable("DEFAULT_FILE_MODE"), "644")},
		"reload-url":               {variable("REQ_URL")},
		"reload-method":            {cmp.Or(variable("REQ_METHOD"), http.MethodGet)},
		"reload-timeout":           {plainNumber.ReplaceAllString(cmp.Or(variable("REQ_TIMEOUT"), "10"), "${0}s")},
		"insecure-skip-tls-verify": {fmt.Sprint(isTrue("SKIP_TLS_VERIFY"))},
		"exit-on-sync":             {fmt.Sprint(strings.EqualFold(variable("METHOD"), "LIST"))},
		"listen":                   {net.JoinHostPort(variable("HEALTH_HOST"), cmp.Or(variable("HEALTH_PORT"), "8080"))},
		"log-format":               {cmp.Or(map[string]string{"LOGFMT": "text"}[strings.ToUpper(variable("LOG_FORMAT"))], "json")},
	}
	ignored := slices.Clone(ignoredVariables)
	if slices.Contains(values["namespace"], "ALL") {
		values["namespace"], values["all-namespaces"], ignored = nil, []string{"true"}, append(ignored, "RESOURCE_NAME")
	} else {
		f.sidecar.names = listIn("RESOURCE_NAME")
	}
	if strings.EqualFold(variable("METHOD"), "SLEEP") {
		ignored = append(ignored, "METHOD")
	}
	for name, list := range values {
		for _, value := range slices.DeleteFunc(list, func(v string) bool { return v == "" || flags.Changed(name) }) {
			if err := flags.Set(name, value); err != nil {
				return nil, usagef("the variable for --%s: %w", name, err)
			}
		}
	}
	f.spec.DownloadHosts = append([]string{}, f.spec.DownloadHosts...) // With no host, a .url key is refused.
	f.addSidecarReloads()
	if ignored = slices.DeleteFunc(ignored, func(name string) bool { return variable(name) == "" }); len(ignored) > 0 && f.startLog() == nil {
		f.log.Warn("these variables of k8s-sidecar have no effect", "variables", strings.Join(ignored, ",")) // whatever LOG_LEVEL is
	}
	f.logging.level = map[string]slog.Level{
		"DEBUG": slog.LevelDebug, "WARN": slog.LevelWarn, "WARNING": slog.LevelWarn, "ERROR": slog.LevelError, "CRITICAL": slog.LevelError,
	}[strings.ToUpper(variable("LOG_LEVEL"))]
	return []string{resources}, f.startLog()
}

func (f *mirrorFlags) addSidecarReloads() {
	if script, _ := filepath.Abs(variable("SCRIPT")); variable("SCRIPT") != "" {
		const run = `if [ -x "$0" ]; then exec "$0"; else exec sh "$0"; fi`
		f.spec.Reloads = []mirror.Reload{{Do: mirror.Shell(f.console.StdoutFile, 10*time.Minute, run, script)}}
	}
	r := &f.request
	if r.Authorize = f.sidecar.authorize; !strings.EqualFold(r.Method, http.MethodGet) {
		r.JSON = os.Getenv("REQ_PAYLOAD")
	}
	if quoted, _ := json.Marshal(r.JSON); r.JSON != "" && !json.Valid([]byte(r.JSON)) {
		r.JSON = string(quoted)
	}
	if isTrue("REQ_SKIP_TLS_VERIFY") {
		r.Client.Transport = &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	}
}

// authorize reads the files each time, since their Secret may have changed.
func (s *sidecar) authorize(r *http.Request) error {
	user, userErr := credential("REQ_USERNAME", s.userFile)
	password, err := credential("REQ_PASSWORD", s.passwordFile)
	if user != "" && password != "" {
		r.SetBasicAuth(user, password)
	}
	return cmp.Or(userErr, err)
}

func credential(name, file string) (string, error) {
	value := os.Getenv(name)
	if file = cmp.Or(file, variable(name+"_FILE")); file != "" {
		if text, err := sink.ReadText(file); err == nil {
			value = strings.TrimSpace(text)
		} else if value == "" {
			return "", err
		}
	}
	switch strings.NewReplacer("-", "", "_", "").Replace(strings.ToLower(variable("REQ_BASIC_AUTH_ENCODING"))) {
	case "utf8", "ascii":
		return value, nil
	case "", "latin1", "iso88591":
		if encoded, err := charmap.ISO8859_1.NewEncoder().String(value); err == nil {
			return encoded, nil
		}
	}
	return "", fmt.Errorf("cannot encode %s: REQ_BASIC_AUTH_ENCODING must be utf-8, or latin1 if that has all its letters", name)
}

// byName applies RESOURCE_NAME, whose entries are NAME, KIND/NAME or NAMESPACE/KIND/NAME. Where
// one applies to a resource in a namespace, it stands in place of the label.
func (s *sidecar) byName(all rule.Selection) (selections []rule.Selection) {
	if len(s.names) == 0 {
		return []rule.Selection{all}
	}
	for _, namespace := range all.Namespaces {
		for _, resource := range all.Resources {
			labelled, before := rule.Selection{Resources: []string{resource}, Namespaces: []string{namespace}}, len(selections)
			for _, entry := range s.names {
				parts := strings.Split(entry, "/")
				if named := labelled; len(parts) == 1 || len(parts) == 2 && parts[0]+"s" == resource || len(parts) > 2 && parts[0] == namespace {
					named.FieldSelector = "metadata.name=" + parts[len(parts)-1]
					selections = append(selections, named)
				}
			}
			if labelled.LabelSelector = all.LabelSelector; len(selections) == before {
				selections = append(selections, labelled)
			}
		}
	}
	return selections
}
