package output

import (
	"io"
	"testing"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/sample"
)

func BenchmarkPrint(b *testing.B) {
	const objects = 512
	for input, kind := range map[string]sample.Kind{"pods": sample.Pod, "widgets": sample.Widget} {
		old, changed := kind.JSON(objects, false), kind.JSON(objects, true)
		for name, format := range map[string]string{"table": "table", "diff": "diff", "jsonpath": "jsonpath={.metadata.name} {.status.phase} {.spec.containers[*].image}"} {
			b.Run(name+"/"+input, func(b *testing.B) {
				p := testkit.Value(New(format, io.Discard, Options{}))
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					testkit.Must(b, p.Print(&Event{Type: steadywatch.Modified, Name: "web", Object: &changed[i%objects], Old: &old[i%objects]}))
				}
			})
		}
	}
}
