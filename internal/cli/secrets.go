package cli

import (
	"encoding/json"
	"slices"

	"github.com/spf13/pflag"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/kube/secret"
	"github.com/steadywatch/steadywatch/internal/rule/output"
)

// secretValues is --secret-values. It governs the places that outlast the run or
// lie outside the machine. Standard output and a command get what kubectl gives.
type secretValues struct {
	choice string

	// Set by check: the first flag that names such a place, or "".
	destination string
}

func (s *secretValues) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.choice, "secret-values", "", "Say whether --webhook, --nats and --dead-letter get the values of Secrets: `omit|send`")
}

func (s *secretValues) check(flags *pflag.FlagSet, resources []string) error {
	destinations := []string{"webhook", "nats", "dead-letter"}
	if i := slices.IndexFunc(destinations, flags.Changed); i >= 0 {
		s.destination = destinations[i]
	}
	switch {
	case flags.Changed("secret-values") && s.choice != "omit" && s.choice != "send":
		return usagef("--secret-values is %q, and must be omit or send", s.choice)
	case s.choice == "omit" && s.destination == "":
		return usagef("--secret-values omit needs --webhook, --nats or --dead-letter: -o json, -o jsonpath and --exec always get the values")
	case slices.ContainsFunc(resources, namesSecrets):
		return s.undecided()
	}
	return nil
}

func namesSecrets(spelling string) bool {
	q, err := discovery.Parse(spelling)
	return err == nil && q.Builtin() == secret.Resource
}

// undecided returns an error if Secrets cannot be followed for want of a choice.
func (s *secretValues) undecided() error {
	if s.destination == "" || s.choice != "" {
		return nil
	}
	return usagef("--%s would get the values of Secrets, of which even their annotations may hold a copy: "+
		"add --secret-values omit to leave them out, or --secret-values send", s.destination)
}

// forSink returns the event as the sink gets it. It fails if only the server knew
// that a name stands for Secrets.
func (s *secretValues) forSink(e *output.Event) (*output.Event, error) {
	if e.Resource.GroupResource() != secret.Resource {
		return e, nil
	}
	if err := s.undecided(); err != nil {
		return nil, steadywatch.Abort(err)
	}
	if s.destination == "dead-letter" { // The sink is a command.
		return e, nil
	}
	return s.apply(e), nil
}

// apply returns the event as the choice has it, and leaves e as it is.
func (s *secretValues) apply(e *output.Event) *output.Event {
	if s.choice != "omit" || e.Resource.GroupResource() != secret.Resource {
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
