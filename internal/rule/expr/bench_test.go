package expr

import (
	"encoding/json"
	"testing"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/sample"
)

// benchmark takes pairs of a name and an expression.
func benchmark(b *testing.B, compile func(source string) func(object, old *json.RawMessage), cases ...[2]string) {
	b.Helper()
	const objects = 1024
	for name, kind := range map[string]sample.Kind{"pods": sample.Pod, "widgets": sample.Widget, "leases": sample.Lease} {
		old, changed := kind.JSON(objects, false), kind.JSON(objects, true)
		for _, c := range cases {
			b.Run(c[0]+"/"+name, func(b *testing.B) {
				evaluate := compile(c[1])
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					evaluate(&changed[i%objects], &old[i%objects])
				}
			})
		}
	}
}

func BenchmarkWhen(b *testing.B) {
	benchmark(b, func(source string) func(object, old *json.RawMessage) {
		when := testkit.Value(When(Options{}, source))
		return func(object, _ *json.RawMessage) { when(object) }
	},
		[2]string{"equal", `object.status.phase == "Succeeded"`},
		[2]string{"absent", `object.metadata.labels.team != "infra"`},
		[2]string{"unready", `object.status.conditions.exists(c, c.type == "Ready" && c.status != "True")`},
		[2]string{"crashing", `object.status.containerStatuses.exists(c, c.state.waiting.reason == "CrashLoopBackOff")`},
		[2]string{"all parts", `object.metadata.labels.team != "infra" && object.spec.containers.all(c, has(c.resources.limits.memory)) &&
			object.status.conditions.exists(c, c.type == "Ready" && c.status != "True")`},
		[2]string{"text", `object.metadata.name.replace("-", ".").startsWith("web") || object.metadata.creationTimestamp < "2020"`},
		[2]string{"loop", `lists.range(1000).map(i, i * 2).all(i, i >= 0)`},
	)
}

func BenchmarkOnChange(b *testing.B) {
	benchmark(b, func(source string) func(object, old *json.RawMessage) {
		value := testkit.Value(OnChange(Options{}, source))
		return func(object, _ *json.RawMessage) { value(object) }
	},
		[2]string{"images", `object.spec.containers.map(c, c.image)`},
		[2]string{"spec", `object.spec`},
	)
}

func BenchmarkFilter(b *testing.B) {
	benchmark(b, func(source string) func(object, old *json.RawMessage) {
		filter := testkit.Value(NewFilter(Options{}, source))
		return func(object, old *json.RawMessage) {
			filter.Match(&steadywatch.Event[json.RawMessage]{Type: steadywatch.Modified, Object: object, Old: old})
		}
	},
		[2]string{"type", `type != "DELETED"`},
		[2]string{"phase", `object.status.phase != oldObject.status.phase`},
		[2]string{"spec", `object.spec != oldObject.spec`},
	)
}

func BenchmarkBody(b *testing.B) {
	benchmark(b, func(source string) func(object, old *json.RawMessage) {
		built := testkit.Value(NewBody(source, nil))
		return func(object, _ *json.RawMessage) {
			testkit.Value(built.Append(nil, &steadywatch.Event[json.RawMessage]{Object: object}))
		}
	},
		[2]string{"text", `{"text": event.name + " is " + object.status.phase}`},
		[2]string{"object", `{"pod": object}`},
	)
}
