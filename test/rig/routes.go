package rig

import (
	"fmt"
	"io"
	"net/http"
	"strings"
)

// Listening waits for a steadywatch with --listen on loopback to log its address.
func (p *Process) Listening() string {
	p.tb.Helper()
	return p.Await(p.Stderr, `serving health and metrics.*?(127\.0\.0\.1:\d+)\D`)[1]
}

// Get requests one of the routes of --listen.
func (p *Process) Get(route string) (code int, body string) {
	p.tb.Helper()
	request, err := http.NewRequestWithContext(p.tb.Context(), http.MethodGet, "http://"+p.Listening()+route, nil)
	Must(p.tb, err)
	response, err := (&http.Client{Timeout: Timeout}).Do(request)
	Must(p.tb, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	Must(p.tb, err)
	return response.StatusCode, string(text)
}

// Answers waits until a route gives the code, and a body that contains text.
func (p *Process) Answers(route string, code int, text string) {
	p.tb.Helper()
	Await(p.tb, func() error {
		if got, body := p.Get(route); got != code || !strings.Contains(body, text) {
			return fmt.Errorf("want %d with %q from %s, got %d:\n%.2000s", code, text, route, got, body)
		}
		return nil
	})
}
