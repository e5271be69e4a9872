package resourceversion

import "testing"

func TestOnlyASmallerNumberIsOlder(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"8", "9"}: true, {"9", "10"}: true, {"9", "18446744073709551616"}: true,
		{"9", "9"}: false, {"10", "9"}: false, {"0", "9"}: false, {"", "9"}: false, {"9", "1a1"}: false,
	} {
		if got := Older(pair[0], pair[1]); got != want {
			t.Errorf("%q: got %v", pair, got)
		}
	}
}
