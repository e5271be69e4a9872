package standby

import (
	"cmp"
	"time"

	"github.com/go-json-experiment/json"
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
	} `json:"metadata"`
	Spec record `json:"spec"`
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
	r := o.Spec
	if resource != "leases" {
		if r = (record{}); json.Unmarshal([]byte(o.Metadata.Annotations[lockAnnotation]), &r) != nil {
			return "", lock{}, false
		}
	}
	return o.Metadata.Name, lock{r.Holder, o.Metadata.Version, cmp.Or(time.Duration(r.Seconds)*time.Second, usualDuration), r.Seconds > 0}, true
}

// https://github.com/kubernetes/api/blob/v0.34.0/coordination/v1/generated.proto
func (o *lockObject) readProtobuf(m wire.Message) {
	const (
		metadata, spec             = 1, 2
		name, version, annotations = 1, 6, 12
		key, value                 = 1, 2
		holder, duration           = 1, 2
	)
	o.Metadata.Name, o.Metadata.Annotations = string(m.Get(metadata).Get(name)), map[string]string{}
	o.Metadata.Version = string(m.Get(metadata).Get(version))
	for a := range m.Get(metadata).All(annotations) {
		o.Metadata.Annotations[string(a.Get(key))] = string(a.Get(value))
	}
	seconds, _ := protowire.ConsumeVarint(m.Get(spec).Get(duration))
	o.Spec = record{string(m.Get(spec).Get(holder)), int32(seconds)}
}
