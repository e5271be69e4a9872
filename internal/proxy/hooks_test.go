package proxy

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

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
