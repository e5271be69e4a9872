package drill_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/drill"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// holds is a program that keeps one request open, and never asks again.
func holds(path func() string, edit func(*rest.Config)) program {
	return func(ctx context.Context, cfg *rest.Config) error {
		edit(cfg)
		r := testkit.Value(http.NewRequestWithContext(ctx, http.MethodGet, cfg.Host+path(), nil))
		if response, err := testkit.Value(rest.HTTPClientFor(cfg)).Do(r); err == nil {
			_, _ = io.Copy(io.Discard, response.Body)
			response.Body.Close()
		}
		<-ctx.Done()
		return nil
	}
}

type inCBOR struct{ http.RoundTripper }

func (c inCBOR) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := c.RoundTripper.RoundTrip(r)
	if err == nil && strings.HasSuffix(r.URL.Path, "/configmaps") {
		response.Header.Set("Content-Type", "application/cbor-seq")
	}
	return response, err
}

func TestWhatIsUntestedIsNamed(t *testing.T) {
	watch := func(plural string) func() string { return func() string { return "/api/v1/" + plural + "?watch=true" } }
	same, runs := func(*rest.Config) {}, 0
	_, manual, _ := strings.Cut(testkit.Read(t, "../../docs/guides/drill.md"), "# What is untested")
	manual, _, _ = strings.Cut(manual, "\n#")
	for cause, c := range map[drill.Cause]struct {
		program program
		words   string
		noWatch bool // the program alone shows none
	}{
		drill.Handshake:  {holds(watch("pods"), func(cfg *rest.Config) { cfg.CAData = nil }), "does not trust the proxy's authority", true},
		drill.Token:      {holds(watch("pods"), func(cfg *rest.Config) { cfg.BearerToken = "s3cret" }), "token is missing or wrong", true},
		drill.Refused:    {holds(watch("absent"), same), "404", true},
		drill.Unreadable: {holds(watch("configmaps"), same), "cannot read", false},
		drill.NeverHit: {holds(func() string {
			runs++
			return fmt.Sprint("/apis/example.com/v1/widgets?watch=true&fieldSelector=metadata.name%3Drun", runs)
		}, same), "reached by no fault", false},
		drill.Late: {func(ctx context.Context, cfg *rest.Config) error {
			sleep(ctx, 5*time.Second)
			return testClient{}.on(simapi.Widgets)(ctx, cfg)
		}, "widgets.example.com was not open in the first run", false},
	} {
		t.Run(string(cause), func(t *testing.T) {
			report := run(t, quiet, together(correct, c.program), only("stall"), func(o *drill.Options) { o.Upstream.Transport = inCBOR{o.Upstream.Transport} })
			if len(report.Untested) != 1 || report.Untested[0].Cause != cause {
				t.Fatalf("got %+v", report.Untested)
			}
			for _, text := range [][]byte{report.Table(), testkit.Value(report.JUnit())} {
				if text := strings.ReplaceAll(string(text), "&#39;", "'"); !strings.Contains(text, c.words) || strings.Contains(text, "s3cret") {
					t.Errorf("want %q and no token in %s", c.words, text)
				}
			}
			if !strings.Contains(manual, "`"+string(cause)+"`") {
				t.Error("the manual does not name it")
			}
			if c.noWatch {
				_, err := runWithError(t, quiet, c.program, func(o *drill.Options) { o.Patience = drill.LeastPatience })
				testkit.Mentions(t, err, drill.ErrNoWatch.Error(), c.words)
			}
		})
	}
}
