package expr

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

func BenchmarkWhen(b *testing.B) {
	pod := json.RawMessage(testkit.Value(os.ReadFile("../../../test/testdata/pod.json")))
	for _, c := range []struct{ name, source string }{
		{"equal", `object.status.phase == "Succeeded"`},
		{"absent", `object.metadata.labels.team != "infra"`},
		{"exists", `object.status.conditions.exists(c, c.type == "Ready" && c.status == "True")`},
		{"text", `object.metadata.name.replace("-", ".").startsWith("web") || object.metadata.creationTimestamp < "2020"`},
		{"loop", `lists.range(1000).map(i, i * 2).all(i, i >= 0)`},
	} {
		b.Run(c.name, func(b *testing.B) {
			when := testkit.Value(When(Options{}, c.source))
			b.ReportAllocs()
			for b.Loop() {
				when(&pod)
			}
		})
	}
}
