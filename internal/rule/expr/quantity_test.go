package expr

import (
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

const advice = "quantity(a).isGreaterThan(quantity(b))"

func TestOrderingQuantitiesIsRefusedAtTheStartWhereItShows(t *testing.T) {
	for _, source := range []string{
		`object.spec.containers[0].resources.limits.cpu > "2"`,
		`object.spec.containers.exists(c, "500m" <= c.resources.requests["cpu"])`,
		`object.spec.sizeLimit < "1Gi"`,
		`quantity(object.a) > quantity("2")`,
	} {
		if _, err := When(Options{}, source); err == nil || !strings.Contains(err.Error(), "isGreaterThan") {
			t.Errorf("%s: %v", source, err)
		}
	}
}

func TestOrderingQuantitiesFailsOnTheObject(t *testing.T) {
	object := body(`{"metadata": {"name": "web"}, "half": "500m", "ten": "10", "limits": {"a": "2Gi", "b": "512Mi"}}`)
	for _, source := range []string{
		`object.half > "2"`, `!(object.half > "2")`, `object.ten < "9"`, `object.half > 2`, `object.limits.a <= object.limits.b`,
		`object.limits.exists(k, v, v >= object.half)`, `[object.half, "2"].max() != ""`, `[object.half, "2"].min() != ""`,
		`[object.half, "2"].sort() != []`, `!["2", object.half].isSorted()`, `object.limits.map(k, k).sortBy(k, object.limits[k]) != []`,
	} {
		log, logged := newLog()
		if got := testkit.Value(When(Options{Log: log}, source))(object); got || !strings.Contains(logged.String(), advice) || !strings.Contains(logged.String(), "object=web") {
			t.Errorf("%s is %v, want false and the advice in the log: %s", source, got, logged)
		}
	}
}

func TestOtherTextIsOrdered(t *testing.T) {
	for _, source := range []string{
		`"2026-12-31T23:59:59Z" < "2027-01-01T00:00:00Z"`, `"2026-12-31T23:59:59Z" < "2027"`, `"20261231" < "20270101"`,
		`object.metadata.name > "m"`, `"k" < "m"`, `"" < "1"`, `"1.2.3" < "1.3"`, `["b", "10", "9"].sort() == ["10", "9", "b"]`,
		`bytes("10") < bytes("9")`, `quantity("500m").isLessThan(quantity("2"))`,
	} {
		expect(t, source, true)
	}
}
