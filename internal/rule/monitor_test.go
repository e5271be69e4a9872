package rule

import (
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch"
)

// statsOf sets every count to n, those that Stats gains later too.
func statsOf(resource string, n int) steadywatch.Stats {
	s := steadywatch.Stats{Resource: schema.GroupResource{Resource: resource}}
	count := reflect.ValueOf(n)
	for _, field := range reflect.ValueOf(&s).Elem().Fields() {
		switch typ := field.Type(); typ.Kind() {
		case reflect.Struct:
		case reflect.Map:
			field.Set(reflect.MakeMap(typ))
			field.SetMapIndex(reflect.Zero(typ.Key()), count.Convert(typ.Elem()))
		default:
			field.Set(count.Convert(typ))
		}
	}
	return s
}

func TestEveryCountIsSummedOverTerms(t *testing.T) {
	type stats = []steadywatch.Stats
	past := stats{statsOf("pods", 1), statsOf("nodes", 2)}
	got := AddStats(past, stats{statsOf("secrets", 4), statsOf("pods", 8)})
	if diff := cmp.Diff(stats{statsOf("pods", 9), statsOf("nodes", 2), statsOf("secrets", 4)}, got); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(statsOf("pods", 1), past[0]); diff != "" {
		t.Errorf("the argument has changed:\n%s", diff)
	}
}
