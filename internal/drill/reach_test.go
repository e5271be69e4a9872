package drill_test

import (
	"testing"

	"github.com/steadywatch/steadywatch/internal/drill"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

func TestASlowClientCannotSleepThroughARefusal(t *testing.T) {
	for fault, cause := range map[string]trouble{"refused": "refused", "500": "500", "resource-recreated": "404"} {
		fails(t, quiet, toy{dawdles: true, exitsOn: cause}.on(simapi.Pods), fault, drill.Exited, exited)
	}
	passesAll(t, run(t, quiet, toy{dawdles: true}.on(simapi.Pods)))
}

func TestAClientThatDiesOfTheResetHasMetNoRefusal(t *testing.T) {
	passesAll(t, run(t, quiet, toy{exitsOn: "broken"}.on(simapi.Pods), only("refused")), "refused")
}
