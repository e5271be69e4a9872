package sink

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

var unusualNames = []string{
	strings.Repeat("x", 66_000), strings.Repeat("x", 1<<20), strings.Repeat("x", 1<<20) + "y",
	strings.Repeat("\x00", 66_000), strings.Repeat("é", 1000), "a\x00b", "a\uFFFDb", "a\r\nB: c", "\x1b[2J\x7f",
}

func TestAnyNamePassesAReceiverWithSmallHeaders(t *testing.T) {
	subjects := make(chan string, 1)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { subjects <- r.Header.Get("Ce-Subject") }))
	server.Config.MaxHeaderBytes = 1 // and the 4 KiB that net/http adds
	server.Start()
	w, seen := webhookTo(t, server), map[string]bool{}
	w.Job = "job"
	for _, name := range unusualNames {
		testkit.Must(t, w.Deliver(t.Context(), event(name)))
		subject, err := url.PathUnescape(<-subjects)
		testkit.Must(t, err)
		start, _, abbreviated := strings.Cut(subject, "%~")
		if seen[subject] || !strings.HasPrefix("shop/"+name, start) || !abbreviated && start != "shop/"+name {
			t.Errorf("%.40q has the subject %.300q", name, subject)
		}
		seen[subject] = true
	}
}

func TestADeadLetterThatCannotBeWrittenNamesItsObject(t *testing.T) {
	s, path := withDeadLetter(t, &selective{}, 1)
	block(t, path)
	testkit.Must(t, s.Deliver(t.Context(), event(unusualNames[1])))
	err := s.(Flusher).Flush(t.Context())
	fails(t, err, "ADDED deployments.apps/shop/xxx")
	testkit.Equal(t, len(err.Error()) < 2000, true)
}

func TestMessageIDsDoNotChange(t *testing.T) {
	testkit.Equal(t, Job("job").MessageID(event("a")), "752f9bec56f3e9c8310e8300e4b0c33a")
}
