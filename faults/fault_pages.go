package faults

import (
	"net/url"
	"strconv"

	"github.com/steadywatch/steadywatch/faults/internal/frame"
)

// firstPage is the continue token of an empty page: what follows is the whole list.
const firstPage = "faults-first-page"

// EmptyPage answers a list that has a limit with no items and a continue token,
// as the server may when a selector matches nothing in a range of keys. So even
// an empty collection has a later page, for [ExpiredContinue] to hit. Only this
// fault knows the token: do not lift it until the client has used the token.
// See https://github.com/kubernetes/apimachinery/blob/v0.34.3/pkg/apis/meta/v1/types.go#L377
func EmptyPage() Fault {
	return Fault{name: "empty-page", hits: isList, onRequest: func(x *exchange, in *Injection) error {
		limit, _ := strconv.Atoi(x.record.Query.Get("limit"))
		switch token := x.record.Query.Get("continue"); {
		case token == firstPage:
			x.editQuery(func(query url.Values) { query.Del("continue") })
		case token == "" && limit > 0:
			x.editList(in, func(codec frame.Codec, list []byte) ([]byte, bool) { return codec.EmptyPage(list, firstPage) })
		}
		return nil
	}}
}

// EmptyContinue puts "continue":"" in the last page of a list in JSON, as the
// server does for custom resources.
func EmptyContinue() Fault {
	return Fault{name: "empty-continue", hits: isList, onRequest: func(x *exchange, in *Injection) error {
		x.editList(in, func(_ frame.Codec, list []byte) ([]byte, bool) { return frame.JSON{}.EmptyContinue(list) })
		return nil
	}}
}

// editList edits the answer to a list, and fires if edit could.
func (x *exchange) editList(in *Injection, edit func(frame.Codec, []byte) ([]byte, bool)) {
	x.rewrites = append(x.rewrites, func(list []byte) []byte {
		if x.codec != nil {
			if edited, ok := edit(x.codec, list); ok && x.fire(in) {
				return edited
			}
		}
		return list
	})
}
