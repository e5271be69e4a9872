package standby

import (
	"cmp"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

const (
	// lockAnnotation makes a lock of a ConfigMap or an Endpoints object.
	// https://github.com/kubernetes/client-go/blob/v0.34.0/tools/leaderelection/resourcelock/interface.go#L34
	lockAnnotation = "control-plane.alpha.kubernetes.io/leader"

	usualDuration = 15 * time.Second // for a lock that names none
)

type lock struct {
	holder, version string
	duration        time.Duration
	expires         bool // it names its duration
}

// record is the spec of a Lease, and the value of lockAnnotation.
type record struct {
	Holder  string `json:"holderIdentity"`
	Seconds int32  `json:"leaseDurationSeconds"`
}

type lockObject struct {
	Metadata struct {
		Name        string            `json:"name"`
		Version     string            `json:"resourceVersion"`
		Annotations map[string]string `json:"annotations"`
		Owners      []owner           `json:"ownerReferences"`
	} `json:"metadata"`
	Spec record         `json:"spec"`
	Data jsontext.Value `json:"data"` // Only its length is used.
}

type owner struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

// parseLock reads an object in JSON or protobuf.
func parseLock(resource string, body []byte) (name string, _ lock, isLock bool) {
	if _, message, ok := wire.Unwrap(body); ok {
		body = message
	}
	var o lockObject
	if wire.BodyFormat(body) == wire.Protobuf {
		o.readProtobuf(body)
	} else if json.Unmarshal(body, &o) != nil {
		return "", lock{}, false
	}
	r, isLock := o.record(resource)
	duration := cmp.Or(time.Duration(r.Seconds)*time.Second, usualDuration)
	return o.Metadata.Name, lock{holder: r.Holder, version: o.Metadata.Version, duration: duration, expires: r.Seconds > 0}, isLock
}

func (o *lockObject) record(resource string) (r record, isLock bool) {
	switch owners := o.Metadata.Owners; {
	case resource == "leases":
		return o.Spec, true
	case json.Unmarshal([]byte(o.Metadata.Annotations[lockAnnotation]), &r) == nil:
		return r, true
	case resource == "configmaps" && len(o.Data) == 0 && len(owners) == 1 && owners[0].Kind == "Pod":
		// The Operator SDK's "leader for life".
		// https://github.com/operator-framework/operator-lib/blob/150f67404e0033bdab257c48b2a7ac4b227f7157/leader/leader.go
		return record{Holder: owners[0].Name}, true
	}
	return record{}, false
}

// https://github.com/kubernetes/api/blob/v0.34.0/coordination/v1/generated.proto
func (o *lockObject) readProtobuf(m wire.Message) {
	const (
		metadata, spec, data               = 1, 2, 2
		name, version, annotations, owners = 1, 6, 12, 13
		key, value                         = 1, 2
		ownerKind, ownerName               = 1, 3
		holder, duration                   = 1, 2
	)
	from, meta := m.Get(metadata), &o.Metadata
	meta.Name, meta.Version, meta.Annotations = string(from.Get(name)), string(from.Get(version)), map[string]string{}
	for a := range from.All(annotations) {
		meta.Annotations[string(a.Get(key))] = string(a.Get(value))
	}
	for ref := range from.All(owners) {
		meta.Owners = append(meta.Owners, owner{string(ref.Get(ownerKind)), string(ref.Get(ownerName))})
	}
	seconds, _ := protowire.ConsumeVarint(m.Get(spec).Get(duration))
	o.Spec, o.Data = record{string(m.Get(spec).Get(holder)), int32(seconds)}, jsontext.Value(m.Get(data))
}
