package expr

import "testing"

func TestVersionDependsOnlyOnMeaning(t *testing.T) {
	version := Version(`object.a.exists(x, x == "b")`)
	if Version("object.a.exists(x,\n  x=='b') // why") != version {
		t.Error("layout changes the version")
	}
	if Version(`object.a.exists(x, x == "c")`) == version {
		t.Error("meaning does not change the version")
	}
}
