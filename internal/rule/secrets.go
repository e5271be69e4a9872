package rule

import (
	"cmp"
	"encoding/json"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube/secret"
	"github.com/steadywatch/steadywatch/internal/rule/output"
)

// SecretValues says whether the values of Secrets go to a remote sink and to the
// dead-letter file. A [Printer] and a [Command] always get them, as from kubectl.
type SecretValues string

// There is no default: a rule that needs a choice and has none fails with a [SecretValuesError].
const (
	Omit SecretValues = "omit"
	Send SecretValues = "send"
)

// SecretValuesError is the flag that would get the values of Secrets without a choice.
type SecretValuesError string

func (e SecretValuesError) Error() string {
	return "--" + string(e) + " would get the values of Secrets, of which even their annotations may hold a copy: " +
		"add --secret-values omit to leave them out, or --secret-values send"
}

// applySecretValues returns the event as the sink gets it. It checks each event,
// since only the server may know that a name stands for Secrets.
func (w *worker) applySecretValues(e *output.Event) (*output.Event, error) {
	switch remote := w.delivery.remote; {
	case e.Resource.GroupResource() != secret.Resource:
	case w.SecretValues == "" && (remote != "" || w.DeadLetter != ""):
		return nil, steadywatch.Abort(SecretValuesError(cmp.Or(remote, "dead-letter")))
	case remote != "":
		return w.SecretValues.apply(e), nil
	}
	return e, nil
}

// apply does not change e.
func (s SecretValues) apply(e *output.Event) *output.Event {
	if s != Omit || e.Resource.GroupResource() != secret.Resource {
		return e
	}
	omitted := *e
	omitted.Object, omitted.Old = withoutValues(e.Object), withoutValues(e.Old)
	return &omitted
}

func withoutValues(body *json.RawMessage) *json.RawMessage {
	if body == nil {
		return nil
	}
	return new(json.RawMessage(secret.Omit(*body)))
}
