package proxy

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

func TestTheResourceThatWasShownLongestAgoIsForgottenFirst(t *testing.T) {
	var shown shownResources
	show := func(name string) { shown.defined(userID{}, name, discovery.CRD{Versions: []string{"v1"}}, false) }
	has := func(name string) bool {
		return shown.entries[shownKey{resource: schema.ParseGroupResource(name)}] != nil
	}
	for i := range maxShown + 1 {
		if show(fmt.Sprint("cogs.", i)); i%100 == 0 {
			show("widgets.example.com")
		}
	}
	testkit.Equal(t, []bool{len(shown.entries) <= maxShown, has("widgets.example.com"), has("cogs.1")}, []bool{true, true, false})
}

func TestPeekBodyLeavesTheAnswerAsItWas(t *testing.T) {
	var compressed bytes.Buffer
	zip := gzip.NewWriter(&compressed)
	_, _ = io.WriteString(zip, "{}") // A buffer takes all.
	testkit.Must(t, zip.Close())
	for _, sent := range []string{"{}", compressed.String()} {
		// It fails once, and then seems to have ended.
		resp := &http.Response{Body: io.NopCloser(iotest.TimeoutReader(strings.NewReader(sent)))}
		testkit.Equal(t, string(peekBody(resp)), "{}")
		got, err := io.ReadAll(resp.Body)
		testkit.Equal(t, string(got), sent)
		testkit.Mentions(t, err, "timeout")
	}
}

func TestTheVerbsOfADeletedCRDContradictItsSuccessor(t *testing.T) {
	var shown shownResources
	shown.defined(userID{}, "cogs.g", discovery.CRD{Versions: []string{"v1"}}, true)
	for verbs, want := range map[string]int{`"deletecollection","watch"`: 1, `"deletecollection","create"`: 0} {
		answer, _ := discovery.ParseAnswer([]byte(`{"kind":"APIResourceList","resources":[{"name":"cogs","verbs":[` + verbs + `]}]}`))
		testkit.Equal(t, len(shown.missing(userID{}, document{group: "g", version: "v1"}, answer, "")), want, verbs)
	}
}
