package expr

import (
	"crypto/sha256"
	"fmt"
	"testing"
)

func TestVersionGoesByMeaning(t *testing.T) {
	version := WhenVersion(`object.a.exists(x, x == "b")`)
	if WhenVersion("object.a.exists(x,\n  x=='b') // why") != version {
		t.Error("layout changes the version")
	}
	if WhenVersion(`object.a.exists(x, x == "c")`) == version {
		t.Error("meaning does not change the version")
	}
}

func TestOnlyExpressionsWithTheSameResultsKeepTheFirstVersion(t *testing.T) {
	for source, want := range map[string]struct{ when, onChange bool }{
		`object.a["b"]`:                            {true, true},
		`object.a == "b" || object.c in [1, 2]`:    {when: true},
		`object.a.exists(c, c.type == "A" && c.b)`: {when: true},
		`[object.a, object.b.map(c, c.image)]`:     {onChange: true},
		`object.a != "b"`:                          {},
		`!object.a`:                                {},
		`object.a == null`:                         {},
		`object.a == object.b`:                     {},
		`object.a > "2"`:                           {},
		`has(object.a.b) == false`:                 {},
		`object.a.all(c, c.b != 1)`:                {},
		`object.a.exists_one(c, c.b)`:              {},
		`object.a.filter(c, c.b)`:                  {},
		`object.a.map(c, c.b == 1)`:                {},
		`object.a ? true : object.b`:               {},
	} {
		first := fmt.Sprintf("%.16x", sha256.Sum256([]byte("1:"+source)))
		if when, onChange := WhenVersion(source) == first, OnChangeVersion(source) == first; when != want.when || onChange != want.onChange {
			t.Errorf("%s keeps it for --when: %v, and for --on-change: %v", source, when, onChange)
		}
	}
}
