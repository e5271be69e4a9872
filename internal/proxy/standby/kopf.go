package standby

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
)

// Kopf has no lock. Each replica keeps an entry in the status of a peering object alive, and closes
// its watches while another has the same priority or a higher one.
// https://kopf.readthedocs.io/en/stable/peering/
var peeringPath = regexp.MustCompile(`/apis/(?:kopf\.dev|zalando\.org)/\w+/(?:namespaces/[^/]+/|cluster)kopfpeerings/`)

type peer struct {
	Priority int    `json:"priority"`
	Seconds  int32  `json:"lifetime"`
	LastSeen string `json:"lastseen"`
}

func (p peer) lifetime() time.Duration { return time.Duration(p.Seconds) * time.Second }

func (p peer) age() time.Duration {
	seen, _ := time.Parse("2006-01-02T15:04:05", strings.TrimSuffix(p.LastSeen, "+00:00")) // Another form makes it very old.
	return time.Since(seen)
}

// peered takes the peering object after a write of the client. Its own entry has the time that is
// nearest to the present, since it has the proxy's clock.
func (e *Election) peered(body []byte) {
	var peering struct {
		Peers map[string]peer `json:"status"`
	}
	if json.Unmarshal(body, &peering) != nil {
		return
	}
	var alive []peer
	for _, p := range peering.Peers {
		if p.age() < p.lifetime() {
			alive = append(alive, p)
		}
	}
	if len(alive) == 0 {
		return
	}
	slices.SortFunc(alive, func(a, b peer) int { return cmp.Compare(a.age().Abs(), b.age().Abs()) })
	own, others := alive[0], alive[1:]

	e.mu.Lock()
	defer e.mu.Unlock()
	if slices.ContainsFunc(others, func(p peer) bool { return p.Priority >= own.Priority }) {
		e.standBy(own.lifetime())
	} else {
		e.lead()
	}
}
