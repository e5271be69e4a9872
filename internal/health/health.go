// Package health serves /livez, /readyz and /statusz.
package health

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"
	"unicode"
)

// Report is the body of /statusz.
type Report struct {
	// Alive is false only for what a restart can mend: an API outage must not
	// restart every pod in the cluster.
	Alive bool `json:"alive"`
	Ready bool `json:"ready"`

	// Faults says why the process is not alive.
	Faults  []string `json:"faults,omitempty"`
	Streams []Stream `json:"streams"`
}

// Stream is one stream in a [Report].
type Stream struct {
	Name            string    `json:"name"`
	Resource        string    `json:"resource,omitempty"`
	Version         string    `json:"version,omitempty"`
	Namespace       string    `json:"namespace,omitempty"`
	State           string    `json:"state"`
	Live            bool      `json:"live"`
	Synced          bool      `json:"synced"`
	Since           time.Time `json:"since,omitzero"`
	Error           string    `json:"error,omitempty"`
	LastProof       time.Time `json:"lastProof,omitzero"`
	ResourceVersion string    `json:"resourceVersion,omitempty"`
	Objects         int       `json:"objects"`
}

// NewReport works out the verdicts.
func NewReport(faults []string, streams []Stream) Report {
	r := Report{Alive: len(faults) == 0, Faults: faults, Streams: append([]Stream{}, streams...)}
	r.Ready = len(r.unready()) == 0
	return r
}

func (r Report) unready() []string {
	var reasons []string
	for _, s := range r.Streams {
		switch {
		case s.Live:
		case s.Error != "":
			reasons = append(reasons, fmt.Sprintf("%s is not live: %s", s.Name, s.Error))
		default:
			reasons = append(reasons, fmt.Sprintf("%s is not live: %s", s.Name, s.State))
		}
	}
	if len(reasons) == 0 {
		return r.Faults
	}
	return reasons
}

// Handler serves the three routes from what report returns.
func Handler(report func() Report) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { verdict(w, report().Faults) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { verdict(w, report().unready()) })
	mux.HandleFunc("GET /statusz", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		_ = encoder.Encode(report()) // It fails only if the client has gone.
	})
	return mux
}

// maxReasons keeps an answer within what the kubelet shows of it.
const maxReasons = 20

func verdict(w http.ResponseWriter, reasons []string) {
	w.Header().Set("Cache-Control", "no-store")
	if len(reasons) == 0 {
		http.Error(w, "ok", http.StatusOK)
		return
	}
	var lines []string
	for _, reason := range reasons[:min(len(reasons), maxReasons)] {
		lines = append(lines, strings.Map(printable, reason))
	}
	if more := len(reasons) - maxReasons; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more; see /statusz", more))
	}
	http.Error(w, strings.Join(lines, "\n"), http.StatusServiceUnavailable)
}

// printable keeps a server's words from steering the terminal of whoever asks.
func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return ' '
}
