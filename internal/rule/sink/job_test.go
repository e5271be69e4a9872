package sink

import "testing"

func TestTheRecipeOfAMessageIDIsFixed(t *testing.T) {
	equal(t, Job("job").MessageID(event("a")), "752f9bec56f3e9c8310e8300e4b0c33a")
}
