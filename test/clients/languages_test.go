package clients

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/steadywatch/steadywatch/internal/drill"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/peers"
	"github.com/steadywatch/steadywatch/test/rig"
)

// Each has another TLS library, and its own rules for certificates.
var languages = []peers.Peer{peers.Informer, peers.StrictPython, peers.Node, peers.Deno, peers.Java, peers.JavaWebSocket, peers.Dotnet}

func TestLanguages(t *testing.T) {
	for _, peer := range languages {
		for name, test := range map[string]func(*scene){"proxy": isHealed, "drill": isDrilled, "wrong authority": checksCertificates} {
			t.Run(peer.Name+"/"+name, func(t *testing.T) {
				if peer.Name != peers.Informer.Name {
					needsAll(t)
				}
				t.Parallel()
				test(newScene(t, rig.Fault{}, column{program: install(t, peer)}))
			})
		}
	}
}

// isHealed lists and watches through the proxy, across a gap that the client must not notice.
func isHealed(s *scene) {
	s.argv = slices.Concat([]string{binary, "proxy", "--"}, s.argv)
	expire(s)
	testkit.Equal(s.T, s.outcome(limit), right)
	testkit.Equal(s.T, s.client.Repeated(), false, "repeats")
}

// isDrilled needs a verdict. Most of these clients make only one watch, and so they fail.
func isDrilled(s *scene) {
	s.argv = slices.Concat([]string{binary, "drill", "-o", "json", "--only", "clean-close", "--"}, s.argv)
	s.launch()
	<-s.client.Done()
	var report drill.Report
	rig.Must(s.T, json.Unmarshal([]byte(s.client.Stdout.String()), &report))
	testkit.Equal(s.T, report.Watches, []drill.Watch{{Resource: "configmaps", Namespace: s.Target.Namespace}})
	testkit.Equal(s.T, report.Passed+report.Failed, 1, "verdicts")
}

// checksCertificates shows that the two tests above could fail.
func checksCertificates(s *scene) {
	s.Config.CAData = plane.Config().CAData
	s.launch()
	s.client.Await(s.client.Stderr, "(?i)certificat")
	testkit.Equal(s.T, len(s.Proxy.Requests()), 0, "requests")
}
