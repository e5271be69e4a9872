package discovery

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// IsCRDs reports whether a resource is that of the CRDs themselves.
func IsCRDs(r schema.GroupResource) bool { return r == crds.Resource.GroupResource() }

// CRD is what a CustomResourceDefinition means for discovery, which lists the served versions
// of an established one.
// https://github.com/kubernetes/apiextensions-apiserver/blob/v0.34.3/pkg/apiserver/customresource_discovery_controller.go#L105
type CRD struct {
	Name string

	// Versions are those that discovery must list. One that is being deleted has none.
	Versions []string

	ClusterScoped bool

	Pending bool // it is not established, but may be soon
	Unknown bool // the body had only its metadata, or could not be read
}

type crdDocument struct {
	Metadata struct {
		Name              string `json:"name"`
		DeletionTimestamp string `json:"deletionTimestamp"`
	} `json:"metadata"`
	Spec struct {
		Scope    string       `json:"scope"`
		Versions []crdVersion `json:"versions"`
	} `json:"spec"`
	Status struct {
		Conditions []crdCondition `json:"conditions"`
	} `json:"status"`
}

type crdVersion struct {
	Name   string `json:"name"`
	Served bool   `json:"served"`
}

type crdCondition struct {
	Type   string `json:"type"`
	Status string `json:"status"`
}

// ParseCRD reads a [wire.Object.Body] or a whole response.
func ParseCRD(body []byte) CRD {
	if _, message, ok := wire.Unwrap(body); ok {
		body = message
	}
	var d crdDocument
	if wire.BodyFormat(body) == wire.Protobuf {
		d.readProtobuf(body)
	} else if json.Unmarshal(body, &d, lenient) != nil {
		return CRD{Unknown: true}
	}

	var established, refused bool
	for _, c := range d.Status.Conditions {
		established = established || c == crdCondition{"Established", "True"}
		refused = refused || c == crdCondition{"NamesAccepted", "False"}
	}
	crd := CRD{Name: d.Metadata.Name, ClusterScoped: d.Spec.Scope == "Cluster"}
	if d.Metadata.DeletionTimestamp != "" {
		return crd
	}
	crd.Unknown = len(d.Spec.Versions) == 0
	crd.Pending = !crd.Unknown && !established && !refused
	for _, v := range d.Spec.Versions {
		if established && v.Served {
			crd.Versions = append(crd.Versions, v.Name)
		}
	}
	return crd
}

// https://github.com/kubernetes/apiextensions-apiserver/blob/v0.34.3/pkg/apis/apiextensions/v1/generated.proto
func (d *crdDocument) readProtobuf(m wire.Message) {
	const (
		metadata, spec, status  = 1, 2, 3
		name, deletion          = 1, 9
		scope, versions, served = 4, 7, 2
		conditions, typ, value  = 1, 1, 2
	)
	d.Metadata.Name, d.Metadata.DeletionTimestamp = string(m.Get(metadata).Get(name)), string(m.Get(metadata).Get(deletion))
	d.Spec.Scope = string(m.Get(spec).Get(scope))
	for v := range m.Get(spec).All(versions) {
		d.Spec.Versions = append(d.Spec.Versions, crdVersion{string(v.Get(name)), v.Bool(served)})
	}
	for c := range m.Get(status).All(conditions) {
		d.Status.Conditions = append(d.Status.Conditions, crdCondition{string(c.Get(typ)), string(c.Get(value))})
	}
}

// ReadCRD reads the CRD of a resource as the user whom header names. One that is absent has no
// versions. It makes a list, since the right to watch CRDs often comes without the right to get one.
func (d *Cache) ReadCRD(ctx context.Context, r schema.GroupResource, header http.Header, timeout time.Duration) (crd CRD, _ error) {
	selection := crds
	selection.Media, selection.Extra.Header = api.JSON, header
	selection.Fields = fields.OneTermEqualSelector("metadata.name", r.String()).String()
	err := d.client.Get(ctx, selection.List(1, ""), timeout, func(resp *api.Response) error {
		_, err := wire.ReadList(resp.Body, resp.Format, metav1.TypeMeta{}, func(o *wire.Object) error {
			crd = ParseCRD(o.Body)
			return nil
		})
		return err
	})
	return crd, err
}

// CRDName is a CRD of which only the name and the age are known.
type CRDName struct {
	Resource schema.GroupResource
	Created  time.Time
}

// CRDNames returns all CRDs, oldest first, as the user whom header names. It asks the server's
// cache for a Table without objects, which takes about 100 bytes for each CRD.
// https://github.com/kubernetes/apiextensions-apiserver/blob/v0.37.0/pkg/registry/customresourcedefinition/tableconvertor/tableconvertor.go#L47
func (d *Cache) CRDNames(ctx context.Context, header http.Header, timeout time.Duration) (names []CRDName, _ error) {
	request := crds.List(0, "")
	request.Accept, request.Header = "application/json;as=Table;g=meta.k8s.io;v=v1", header
	request.Query = url.Values{"resourceVersion": {"0"}, "includeObject": {"None"}}
	var table struct {
		Columns []metav1.TableColumnDefinition `json:"columnDefinitions"`
		Rows    []struct {
			Cells []any `json:"cells"` // Their types depend on the columns.
		} `json:"rows"`
	}
	err := d.client.Get(ctx, request, timeout, func(resp *api.Response) error { return json.UnmarshalRead(resp.Body, &table, lenient) })
	column := slices.IndexFunc(table.Columns, func(c metav1.TableColumnDefinition) bool { return c.Name == "Created At" })
	for _, row := range table.Rows {
		if column < 0 || column >= len(row.Cells) {
			continue
		}
		if created, err := time.Parse(time.RFC3339, fmt.Sprint(row.Cells[column])); err == nil {
			names = append(names, CRDName{schema.ParseGroupResource(fmt.Sprint(row.Cells[0])), created})
		}
	}
	slices.SortStableFunc(names, func(a, b CRDName) int { return a.Created.Compare(b.Created) })
	return names, err
}
