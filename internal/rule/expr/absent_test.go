package expr

import (
	"encoding/json"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// expect checks a condition on pod, and that ! negates it.
func expect(t *testing.T, source string, want bool) {
	t.Helper()
	for source, want := range map[string]bool{source: want, "!(" + source + ")": !want} {
		log, logged := newLog()
		if got := testkit.Value(When(Options{Log: log}, source))(pod); got != want || logged.Len() > 0 {
			t.Errorf("%s is %v, want %v and no log: %s", source, got, want, logged)
		}
	}
}

func TestEachWayToBeAbsent(t *testing.T) {
	t.Parallel()
	for _, field := range []string{
		`object.gone`, `object.gone.below`, `object.metadata.labels["x/y"]`, `object.spec.nothing.below`, `object.spec.nothing[0]`,
		`object.spec.containers[2].name`, `object.metadata.labels[object.gone]`, `object.?gone.value()`, `object.spec.nothing`,
	} {
		expect(t, field, false)
		expect(t, field+` == "a"`, false)
		expect(t, `"a" != `+field, true)
		expect(t, field+` <= "a"`, false)
		expect(t, field+` == null`, true)
		expect(t, field+`.startsWith("")`, false)
		expect(t, field+`.exists(x, true)`, false)
	}
}

func TestAbsentFields(t *testing.T) {
	t.Parallel()
	for source, want := range map[string]bool{
		`object.gone == object.other`:                   false,
		`object.gone != object.other`:                   true,
		`object.gone != null`:                           false,
		`object.gone == false`:                          false,
		`object.gone + 1 > 0`:                           false,
		`size(object.gone) == 0`:                        false,
		`int(object.gone) != 1`:                         true,
		`bool(object.gone) == false`:                    false,
		`(object.gone == 1) == false`:                   true,
		`object.metadata.name.split("-")[1] != "x"`:     true,
		`timestamp(object.spec.nothing) < timestamp(0)`: false,

		`object.gone in ["a"]`:                            false,
		`object.gone in []`:                               false,
		`"a" in object.gone`:                              false,
		`"a" in object.spec.nothing`:                      false,
		`"web" in [object.gone, object.metadata.name]`:    true,
		`object.gone.matches(".*")`:                       false,
		`object.spec.nothing.matches(".*")`:               false,
		`"a".contains(object.gone)`:                       false,
		`object.gone.lowerAscii() != "a"`:                 true,
		`"%s".format([object.gone]) != "a"`:               true,
		`sets.intersects(object.gone, ["a"])`:             false,
		`quantity(object.gone).isLessThan(quantity("1"))`: false,

		`object.gone || true`:                    true,
		`object.gone || object.other`:            false,
		`true && object.gone`:                    false,
		`!object.gone && object.other != 1`:      true,
		`object.gone ? false : true`:             true,
		`(object.gone > 1 ? 1 : 2) == 2`:         true,
		`(true ? object.gone : 1) != 1`:          true,
		`cel.bind(v, object.gone, v != 1 && !v)`: true,

		`has(object.gone.below.more)`:                     false,
		`has(object.spec.containers[2].name)`:             false,
		`object.gone.?below.orValue(1) == 1`:              true,
		`object.gone[?"a"].b.hasValue()`:                  false,
		`object.gone.?a.optMap(a, a + 1).orValue(0) == 0`: true,
		`[?object.gone.?a, ?object.gone] == []`:           true,
		`{"a": object.gone}.a != 1`:                       true,

		`object.gone.all(x, true)`:                                                false,
		`object.gone.all(k, v, true)`:                                             false,
		`object.gone.exists_one(x, true)`:                                         false,
		`object.gone.filter(x, true).size() == 0`:                                 false,
		`object.spec.containers.all(c, c.image != "other")`:                       true,
		`object.spec.containers.all(c, c.image == "app:1")`:                       false,
		`object.spec.containers.exists(c, !c.ready)`:                              true,
		`object.spec.containers.exists_one(c, c.image == "app:1")`:                true,
		`object.spec.containers.filter(c, c.image.startsWith("app")).size() == 1`: true,
		`object.spec.containers.filter(c, c.ready) == []`:                         true,
		`"app:1" in object.spec.containers.map(c, c.image)`:                       true,
		`object.spec.containers.map(c, c.image).all(i, i > "a")`:                  false,
		`object.spec.containers.map(c, c.image).exists(i, i != "app:1")`:          true,
		`object.spec.containers.map(c, size(c.image)).sum() > 0`:                  false,
	} {
		expect(t, source, want)
	}
}

func TestConditionsAgreeWithLabelSelectors(t *testing.T) {
	t.Parallel()
	for selector, source := range map[string]string{
		`team=a`:           `object.metadata.labels.team == "a"`,
		`team=`:            `object.metadata.labels.team == ""`,
		`team!=a`:          `object.metadata.labels.team != "a"`,
		`team in (a,b)`:    `object.metadata.labels.team in ["a", "b"]`,
		`team notin (a,b)`: `!(object.metadata.labels.team in ["a", "b"])`,
		`team`:             `"team" in object.metadata.labels`,
		`!team`:            `!has(object.metadata.labels.team)`,
		`rank<2`:           `int(object.metadata.labels.rank) < 2`,
		`team!=a,rank>0`:   `object.metadata.labels.team != "a" && int(object.metadata.labels.rank) > 0`,
	} {
		when := testkit.Value(When(Options{}, source))
		for _, set := range []labels.Set{nil, {}, {"team": "a"}, {"team": "c", "rank": "2"}, {"team": ""}, {"rank": "1"}} {
			var object struct {
				Metadata struct {
					Labels labels.Set `json:"labels,omitzero"`
				} `json:"metadata"`
			}
			object.Metadata.Labels = set
			if got, want := when(body(string(testkit.Value(json.Marshal(object))))), testkit.Value(labels.Parse(selector)).Matches(set); got != want {
				t.Errorf("%s is %v for %v, and %s is %v", source, got, set, selector, want)
			}
		}
	}
}
