package sink

import (
	"crypto/sha256"
	"encoding/hex"

	"github.com/steadywatch/steadywatch/internal/rule/output"
)

// A Job tells a sender from the others that a receiver may have. Its replicas and
// its restarts share it. It is empty for a sender that is sure to be alone.
type Job string

// MessageID is what a receiver drops repeats by. The event's own ID is not enough,
// since it names the change, and is the same for every job that sees it.
//
// Receivers store these, so the formula must not change, and the form is that of an ID.
func (j Job) MessageID(e *output.Event) string {
	if j == "" {
		return e.ID
	}
	sum := sha256.Sum256(append(append(make([]byte, 0, 128), j...), e.ID...))
	return hex.EncodeToString(sum[:16])
}
