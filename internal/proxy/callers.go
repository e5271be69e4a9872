package proxy

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// ownCaller is the caller that has the identity of the proxy itself.
const ownCaller = "own"

// errTokenRefused ends an open watch as its timeout would. The client comes back with its present
// token, and its snapshot waits for it.
var errTokenRefused = errors.New("the server no longer accepts the token that the watch began with")

// PassOnTokens makes the Healer add no rights: all that it asks for a caller, it asks with that
// caller's own token, or with none. It must be called before the first request. The upstream's
// configuration must have a token and no other credentials. That token is used only to find out
// which resources are served.
//
// isOwn reports whether a token is the Pod's, or was before a rotation. All of those are one identity.
func (h *Healer) PassOnTokens(isOwn func(token string) bool) {
	h.isOwnToken = isOwn
	h.client.PassOnAuthorization()
}

func (h *Healer) passesOnTokens() bool { return h.isOwnToken != nil }

// needsNewToken takes each failure of an open watch, and reports whether the watch must end so that
// its client can bring another token.
func (cw *clientWatch) needsNewToken(failure *api.Error) bool {
	if !cw.healer.passesOnTokens() || failure.Cause != api.Unauthorized {
		return false
	}
	if cw.refusedSince.IsZero() {
		cw.refusedSince = time.Now()
	}
	return cw.healer.isFinal401(failure, cw.refusedSince)
}

// identify adds the caller's token to c, if tokens are passed on.
//
// An identity only chooses among what is remembered. It gives no rights: nothing of a snapshot is sent
// before the server has answered a list made with the caller's token.
func (h *Healer) identify(c *clientRequest, r *http.Request) {
	if !h.passesOnTokens() || c.selection.Extra.Header == nil {
		return
	}
	authorization := append([]string{}, r.Header["Authorization"]...)
	c.selection.Extra.Header["Authorization"] = authorization // With no value, it makes the requests anonymous.

	header := strings.Join(authorization, "\n")
	if scheme, token, _ := strings.Cut(header, " "); strings.EqualFold(scheme, "Bearer") && h.isOwnToken(token) {
		c.caller = ownCaller
	} else {
		c.caller = fmt.Sprintf("%x", sha256.Sum256([]byte(header)))
	}
}
