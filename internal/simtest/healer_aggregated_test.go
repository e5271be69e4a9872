package simtest_test

import (
	"bufio"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

const (
	reportsPath = "/apis/reports.example.com/v1/reports"
	widgetsPath = "/apis/example.com/v1/widgets"
)

var reports = simapi.Resource{Group: "reports.example.com", Version: "v1", Plural: "reports", Kind: "Report", Unwatchable: true}

type cannedAnswer struct {
	code              int
	contentType, body string
}

func (a cannedAnswer) serve(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", a.contentType)
	w.WriteHeader(a.code)
	fmt.Fprint(w, a.body)
}

func TestTheAnswerOfAnAggregatedAPIIsPassedOnAtOnce(t *testing.T) {
	const json = "application/json"
	answers := []cannedAnswer{
		{200, json, `{"items":[{"metricName":"queue","value":"42"}]}`},
		{200, json, `{"metadata":{},"items":[{"metadata":{"name":"a"}},{"metadata":{"name":"a"}}]}`},
		{200, json, `{"kind":"Report"}`},
		{200, json, `[1]`},
		{200, json, `{"items":[`},
		{200, json, ""},
		{200, "text/plain", "ok"},
		{200, "text/html", "<html>"},
		{200, "application/vnd.kubernetes.protobuf", "k8s"},
		{202, json, strings.Repeat("x", 100_000)},
		{204, json, ""},
		{302, "text/html", "elsewhere"},
		{400, "text/plain", strings.Repeat("x", 100_000)},
		{500, json, `{"kind":"Status","code":500}`},
		{503, "text/plain", "service unavailable"},
	}
	for _, path := range []string{reportsPath, "/apis/absent.example.com/v1/things", "/apis/external.metrics.k8s.io/v1beta1/namespaces/shop/queue"} {
		simulateAs(t, path, func(t tb, c *cluster) {
			c.Install(reports)
			var want cannedAnswer
			config, requests := answering(c, path, func(w http.ResponseWriter, r *http.Request) { want.serve(w, r) })
			client := newRawClient(t, config, steadywatch.HealOptions{MaxMemory: largeMemory})
			for i := range answers {
				want = answers[i]
				got := client.get(path)
				if (cannedAnswer{got.code, got.header.Get("Content-Type"), got.body}) != want || got.took > 0 || len(requests.All()) != i+1 {
					t.Fatalf("answer %d came as %d %.50q, after %v and %d requests", i, got.code, got.body, got.took, len(requests.All())-i)
				}
			}
			testkit.Equal(t, len(c.proxy.Requests()) <= 2, true, "at most one search in discovery")
		})
	}
}

func TestAListOfACustomResourceIsStillRetried(t *testing.T) {
	for _, fault := range []faults.Fault{faults.Status(503), faults.EmptyBody(), faults.Truncate(10)} {
		for times := 1; times <= 3; times++ {
			simulateAs(t, fmt.Sprint(fault, " ", times), func(t tb, c *cluster) {
				c.Install(simapi.Widgets)
				c.inject(fault, faults.Times(times))
				newRawClient(t, c.config, steadywatch.HealOptions{}).get(widgetsPath).want(t, http.StatusOK, "WidgetList", 0, time.Second)
			})
		}
	}
}

func TestAStreamOfAnAggregatedAPIIsNotHeld(t *testing.T) {
	for _, first := range []string{"text\n", "{}\n", "{\"items\":[\n"} {
		simulateAs(t, first, func(t tb, c *cluster) {
			c.Install(reports)
			config, requests := answering(c, reportsPath, func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprint(w, first)
				w.(http.Flusher).Flush()
				time.Sleep(time.Hour)
				fmt.Fprintln(w, "later")
				w.(http.Flusher).Flush()
				<-r.Context().Done()
			})
			began := time.Now()
			resp := newRawClient(t, config, steadywatch.HealOptions{}).open(http.MethodGet, reportsPath)
			defer resp.Body.Close()
			lines := bufio.NewReader(resp.Body)
			testkit.Equal(t, testkit.Value(lines.ReadString('\n')), first, "first line")
			testkit.Equal(t, time.Since(began) <= time.Second, true, "it came at once")
			testkit.Equal(t, testkit.Value(lines.ReadString('\n')), "later\n", "second line")
			testkit.Equal(t, len(requests.All()), 1, "requests")
		})
	}
}

func TestAWatchThatAnAggregatedAPIDoesNotSupportEnds(t *testing.T) {
	list := cannedAnswer{200, "application/json", `{"kind":"ReportList","items":[{"value":1}]}`}
	for name, c := range map[string]struct {
		answer cannedAnswer
		code   int
		text   string
	}{
		"a list": {list, 200, `"code":405`},
		"empty":  {cannedAnswer{200, "application/json", ""}, 200, `"code":405`},
		"a 500":  {cannedAnswer{500, "text/plain", "no watches"}, 500, "no watches"},
	} {
		for _, query := range []string{"?watch=1", "?watch=1&resourceVersion=5"} {
			simulateAs(t, name+query, func(t tb, cl *cluster) {
				cl.Install(reports)
				config, _ := answering(cl, reportsPath, c.answer.serve)
				client := newRawClient(t, config, steadywatch.HealOptions{})
				client.get(reportsPath+query+"&timeoutSeconds=60").want(t, c.code, c.text, 0, time.Second)
				client.get(reportsPath+query+"&timeoutSeconds=60").want(t, c.answer.code, c.answer.body, 0, 0)
			})
		}
	}
}
