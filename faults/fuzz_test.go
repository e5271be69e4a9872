package faults

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// FuzzDescribe reads back a request that client-go has built.
func FuzzDescribe(f *testing.F) {
	f.Add("", "shop", "pods", "", "", "watch=True&resourceVersion=7&sendInitialEvents")
	f.Add("apps", "", "deployments", "watch", "scale", "watch=1")
	f.Add("", "", "namespaces", "shop", "finalize", "")
	f.Fuzz(func(t *testing.T, group, namespace, resource, name, subresource, query string) {
		describe(&http.Request{URL: &url.URL{Path: query}}) // Any path at all must not panic.

		resource = strings.ToLower(resource) // as client-go does
		for _, part := range []string{group, namespace, resource, name, subresource} {
			if len(rest.IsValidPathSegmentName(part)) > 0 {
				return
			}
		}
		// The server's own grammar gives these another meaning.
		ofNamespace := func(part string) bool { return part == "status" || part == "finalize" }
		if resource == "" || resource == "watch" || ofNamespace(resource) || name == "" && subresource != "" || resource == "namespaces" && subresource != "" && !ofNamespace(subresource) {
			return
		}
		gvr := schema.GroupVersionResource{Group: group, Version: "v1", Resource: resource}
		root := "/apis/" + group + "/v1"
		request := rest.NewRequestWithClient(&url.URL{}, strings.Replace(root, "/apis//", "/api/", 1), rest.ClientContentConfig{}, nil).Namespace(namespace).Resource(resource)
		if name != "" {
			request.Name(name).SubResource(subresource)
		}
		u := request.URL()
		u.RawQuery = query
		got, values := describe(&http.Request{Method: http.MethodGet, URL: u}), u.Query()
		if got.Resource != gvr || got.Namespace != namespace || got.Name != name || got.Subresource != subresource {
			t.Fatalf("%s reads as %+v", u, got)
		}
		var want metav1.ListOptions
		if name != "" || metav1.Convert_url_Values_To_v1_ListOptions(&values, &want, nil) != nil {
			return
		}
		if (got.Verb == VerbWatch) != want.Watch || (got.Verb == VerbList) == want.Watch || got.ResourceVersion != want.ResourceVersion ||
			got.IsStreamingList() != (want.Watch && want.SendInitialEvents != nil && *want.SendInitialEvents) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	})
}
