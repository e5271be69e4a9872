package sink

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/net/http/httpguts"
)

// reserved headers differ from event to event, or belong to the protocol.
var reserved = []string{
	"Ce-Id", "Ce-Specversion", "Webhook-Id", "Webhook-Timestamp", "Webhook-Signature",
	"Connection", "Content-Length", "Transfer-Encoding", "Upgrade",
}

// AddHeader adds a line of the form "Name: value" to h. Its errors do not repeat
// the line, which may be a secret.
func AddHeader(h http.Header, line string) error {
	name, value, found := strings.Cut(line, ":")
	name, value = http.CanonicalHeaderKey(strings.TrimSpace(name)), strings.TrimSpace(value)
	switch {
	case !found || !httpguts.ValidHeaderFieldName(name):
		return errors.New(`want a header, as in "Authorization: Bearer TOKEN"`)
	case value == "":
		return errors.New("the header has no value")
	case strings.ContainsFunc(value, func(r rune) bool { return r > unicode.MaxASCII || r != '\t' && unicode.IsControl(r) }):
		// Such as the no-break space that comes with a token from a web page.
		return fmt.Errorf("the value of %s has a character that is not printable ASCII", name)
	case slices.Contains(reserved, name):
		return fmt.Errorf("%s is set by steadywatch", name)
	}
	h.Add(name, value)
	return nil
}

// AddHeaders is [AddHeader] for each line of text, which must have one.
func AddHeaders(h http.Header, text string) error {
	err := errors.New("it holds no header")
	for number, line := range lines(text) {
		if err = AddHeader(h, line); err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
	return err
}
