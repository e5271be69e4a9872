package proxy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/munnerz/goautoneg"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// shape is what a client wants of each object, by its first choice.
type shape int

const (
	objects shape = iota
	metadata
	tables
)

const partial = "PartialObjectMetadata"

// negotiate returns the Accept headers that ask for the same as a client's does,
// for lists and watches both. They have one fixed form, so that a client's
// list and its watch can be seen to belong together.
func negotiate(accept string, v verb) (media api.Media, first shape, ok bool) {
	var lists, watches []string
	for _, choice := range goautoneg.ParseAccept(cmp.Or(accept, runtime.ContentTypeJSON)) {
		encoding := choice.Type + "/" + choice.SubType
		switch encoding {
		case "*/*", "application/*":
			encoding = runtime.ContentTypeJSON
		case runtime.ContentTypeJSON, runtime.ContentTypeProtobuf:
		case runtime.ContentTypeYAML:
			if len(watches) == 0 {
				return media, first, false
			}
			continue // Generated clients name every encoding, and get their first.
		default:
			continue // CBOR, say. The client has a second choice, or is not understood.
		}

		list, item, s := encoding, encoding, objects
		as, where := choice.Params["as"], ";g="+choice.Params["g"]+";v="+choice.Params["v"]
		switch {
		case as == "":
		case as == "Table" && encoding == runtime.ContentTypeJSON:
			list, item, s = list+";as=Table"+where, item+";as=Table"+where, tables
		case as == partial && v == watch, as == partial+"List" && v != watch:
			list, item, s = list+";as="+partial+"List"+where, item+";as="+partial+where, metadata
		case len(watches) > 0:
			continue
		default:
			return media, first, false
		}
		if len(watches) == 0 {
			first = s
		}
		if !slices.Contains(watches, item) {
			lists, watches = append(lists, list), append(watches, item)
		}
	}
	return api.Media{List: strings.Join(lists, ","), Watch: strings.Join(watches, ",")}, first, len(watches) > 0
}

// withoutProtobuf returns the choices that are JSON, if there are any.
func withoutProtobuf(m api.Media) api.Media {
	drop := func(accept string) string {
		choices := slices.DeleteFunc(strings.Split(accept, ","), func(c string) bool { return strings.HasPrefix(c, runtime.ContentTypeProtobuf) })
		return cmp.Or(strings.Join(choices, ","), accept)
	}
	return api.Media{List: drop(m.List), Watch: drop(m.Watch)}
}
