// Package wswatch answers a watch over a WebSocket as kube-apiserver does, and with the same
// library: each event is one message, pings are answered, and all else from the client is ignored.
// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/endpoints/handlers/watch.go#L288
//
// The proxy and the fault proxy both ask the server for a plain watch, and give its events to a [Socket].
package wswatch

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const (
	protocolHeader = "Sec-Websocket-Protocol"
	tokenPrefix    = "base64url.bearer.authorization.k8s.io."
)

// Requested reports whether a request asks for a WebSocket. On a watch, the server ignores
// any other upgrade.
// https://github.com/kubernetes/apimachinery/blob/v0.34.3/pkg/util/httpstream/wsstream/conn.go#L86
func Requested(h http.Header) bool {
	return strings.EqualFold(h.Get("Upgrade"), "websocket") && strings.Contains(strings.ToLower(h.Get("Connection")), "upgrade")
}

// Valid reports whether a request has a handshake that the server accepts for a watch. That
// needs an Origin, which may be any URL, and at most one subprotocol, which may have any name.
// https://github.com/golang/net/blob/v0.43.0/websocket/server.go#L101
func Valid(h http.Header) bool {
	if !Requested(h) || h.Get("Sec-Websocket-Version") != "13" || h.Get("Sec-Websocket-Key") == "" {
		return false
	}
	_, err := url.ParseRequestURI(h.Get("Origin"))
	offered := protocols(h)
	return err == nil && len(offered) <= 1 && !slices.ContainsFunc(offered, isToken)
}

// RemoveHandshake makes a request for a WebSocket one for a plain watch.
func RemoveHandshake(h http.Header) {
	for name := range h {
		if name == "Upgrade" || name == "Connection" || name == "Origin" || strings.HasPrefix(name, "Sec-Websocket-") {
			delete(h, name)
		}
	}
}

// MoveToken removes every bearer token from a request's subprotocols. If the request has no
// Authorization header and the server would read that token, it becomes that header.
// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/authentication/request/websocket/protocol.go#L48
func MoveToken(h http.Header) {
	offered := protocols(h)
	i := slices.IndexFunc(offered, isToken)
	if i < 0 {
		return
	}
	token, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(offered[i], tokenPrefix))
	others := slices.DeleteFunc(slices.Clone(offered), isToken)
	if len(others) == 0 {
		h.Del(protocolHeader)
		return
	}
	h.Set(protocolHeader, strings.Join(others, ","))
	if err == nil && len(others) == len(offered)-1 && Requested(h) && h.Get("Authorization") == "" {
		h.Set("Authorization", "Bearer "+string(token))
	}
}

func protocols(h http.Header) (all []string) {
	for _, line := range h.Values(protocolHeader) {
		for name := range strings.SplitSeq(line, ",") {
			all = append(all, strings.TrimSpace(name))
		}
	}
	return all
}

func isToken(protocol string) bool { return strings.HasPrefix(protocol, tokenPrefix) }
