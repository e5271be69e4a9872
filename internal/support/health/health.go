// Package health owns /livez, /readyz and /statusz: what they answer, and in what form.
package health

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode"
)

// Report is the body of /statusz.
type Report struct {
	// Alive is false only for what a restart can fix: an API outage must not
	// restart every pod in the cluster.
	Alive bool `json:"alive"`
	Ready bool `json:"ready"`

	// Problems says why the process is not alive.
	Problems []string `json:"problems,omitempty"`
	Streams  []Stream `json:"streams"`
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
	AsOf            time.Time `json:"asOf,omitzero"`
	MaxSilence      string    `json:"maxSilence,omitempty"`
	Lag             string    `json:"lag,omitempty"`
	ResourceVersion string    `json:"resourceVersion,omitempty"`
	Objects         int       `json:"objects"`
}

// Handler serves the three routes. problems says why the process is not alive. It
// is all that /livez calls, so that probe stays cheap with any number of streams.
func Handler(problems func() []string, streams func() []Stream) Routes {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { writeProbe(w, problems()) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { writeProbe(w, unready(problems(), streams())) })
	routes := Routes{mux, func() Report { return newReport(problems(), streams()) }}
	mux.HandleFunc("GET /statusz", func(w http.ResponseWriter, _ *http.Request) { WriteJSON(w, routes.Report()) })
	return routes
}

// Routes is what [Handler] returns. Report lets a caller add fields to /statusz.
type Routes struct {
	http.Handler
	Report func() Report
}

// WriteJSON answers /statusz with a [Report], or with a struct that embeds one.
func WriteJSON(w http.ResponseWriter, report any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(report) // It fails only if the client has gone.
}

func newReport(problems []string, streams []Stream) Report {
	r := Report{Alive: len(problems) == 0, Ready: len(unready(problems, streams)) == 0, Streams: make([]Stream, len(streams))}
	for _, problem := range problems {
		r.Problems = append(r.Problems, sanitize(problem))
	}
	for i, s := range streams {
		s.Error = sanitize(s.Error)
		r.Streams[i] = s
	}
	return r
}

// unready puts the reasons that say most first, since a long list is cut short.
func unready(problems []string, streams []Stream) []string {
	var failing, waiting []string
	for _, s := range streams {
		switch {
		case s.Live:
		case s.Error != "":
			failing = append(failing, fmt.Sprintf("%s is not live: %s", s.Name, s.Error))
		default:
			waiting = append(waiting, fmt.Sprintf("%s is not live: not caught up (%s)", s.Name, s.State))
		}
	}
	return slices.Concat(problems, failing, waiting)
}

// These keep an answer readable when hundreds of streams fail at once, or a
// handler's error quotes a whole object.
const (
	maxReasons     = 20
	maxReasonBytes = 2 << 10
)

func writeProbe(w http.ResponseWriter, reasons []string) {
	w.Header().Set("Cache-Control", "no-store")
	if len(reasons) == 0 {
		http.Error(w, "ok", http.StatusOK)
		return
	}
	var lines []string
	for _, reason := range reasons[:min(len(reasons), maxReasons)] {
		lines = append(lines, sanitize(reason))
	}
	if more := len(reasons) - maxReasons; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more; see /statusz", more))
	}
	http.Error(w, strings.Join(lines, "\n"), http.StatusServiceUnavailable)
}

// sanitize makes a reason one short line that cannot control the reader's
// terminal. JSON needs that too: it leaves the C1 controls as they are.
func sanitize(reason string) string {
	if len(reason) > maxReasonBytes {
		reason = strings.ToValidUTF8(reason[:maxReasonBytes], "") + "…"
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, reason)
}
