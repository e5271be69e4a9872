package output

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/steadywatch/steadywatch/internal/support/lazyjson"
)

// maxSummaryLength is in characters. A custom resource may put anything in its status.
const maxSummaryLength = 60

// lenient accepts all that Kubernetes' own decoders do.
var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// mainConditions are the condition types that describe a whole object, the most
// important first, with what to show when one is false. Failed=False and
// Complete=False are not shown.
var mainConditions = []struct{ condition, whenFalse string }{
	{"Failed", ""},
	{"Complete", ""},
	{"Ready", "NotReady"},
	{"Available", "NotAvailable"},
	{"Established", "NotEstablished"},
}

// summaryFields is all that the table reads of a body. It has no field for data or
// annotations, so a Secret's values cannot reach the screen.
type summaryFields struct {
	DeletionTimestamp string
	Status            struct {
		Phase          string      `json:"phase"`
		Conditions     []condition `json:"conditions"`
		InitContainers []container `json:"initContainerStatuses"`
		Containers     []container `json:"containerStatuses"`
	}
}

// read reports whether the fields have their types. It spares the decoder all other parts of a body.
func (o *summaryFields) read(body lazyjson.Value) bool {
	for name, value := range body.All() {
		var into any = &o.Status
		switch kind := value.Kind(); {
		case string(name) == "metadata" && kind == '{':
			value, into = value.Get("deletionTimestamp"), &o.DeletionTimestamp
		case string(name) != "status":
			continue
		}
		if value.Kind() != 0 && json.Unmarshal(value.Raw(), into, lenient) != nil {
			return false
		}
	}
	return true
}

type condition struct {
	Type   string `json:"type"`
	Status string `json:"status"`
}

type container struct {
	State struct {
		Waiting struct {
			Reason string `json:"reason"`
		} `json:"waiting"`
	} `json:"state"`
}

// summarize says in a few words how an object is doing: "Running, Ready". It
// says nothing of a status that does not follow Kubernetes' conventions.
func summarize(body []byte, deleted bool) string {
	var o summaryFields
	if !o.read(lazyjson.Of(body)) {
		return ""
	}
	var words []string
	if o.DeletionTimestamp != "" && !deleted {
		words = append(words, "Terminating")
	}
	words = append(words, o.Status.Phase)
	if o.Status.Phase != "Succeeded" && o.Status.Phase != "Failed" { // what has finished is never ready
		words = append(words, cmp.Or(o.waitingReason(), o.mainCondition()))
	}
	words = slices.Compact(slices.DeleteFunc(words, func(w string) bool { return w == "" }))
	summary := []rune(strings.Join(words, ", "))
	if len(summary) > maxSummaryLength {
		summary = append(summary[:maxSummaryLength-1], '…')
	}
	return string(summary)
}

// waitingReason finds what a Pod's phase hides, such as CrashLoopBackOff.
func (o *summaryFields) waitingReason() string {
	for _, c := range slices.Concat(o.Status.InitContainers, o.Status.Containers) {
		if c.State.Waiting.Reason != "" {
			return c.State.Waiting.Reason
		}
	}
	return ""
}

// mainCondition picks a well-known condition, or else the last one that is true.
func (o *summaryFields) mainCondition() string {
	for _, v := range mainConditions {
		for _, c := range o.Status.Conditions {
			switch {
			case c.Type != v.condition:
			case c.Status == "True":
				return c.Type
			case v.whenFalse != "":
				return v.whenFalse
			}
		}
	}
	for _, c := range slices.Backward(o.Status.Conditions) {
		if c.Status == "True" {
			return c.Type
		}
	}
	return ""
}
