// Package check holds a checker for each guarantee. A checker reads a plain
// record of what happened and returns an error that wraps the guarantee's
// sentinel. It knows neither the engine nor the server, so the same checkers
// judge the simulated and the real one.
package check

import (
	"errors"
	"fmt"
)

// One sentinel for each guarantee.
var (
	ErrComplete   = errors.New("broke Complete")
	ErrOrdered    = errors.New("broke Ordered")
	ErrOnce       = errors.New("broke Once")
	ErrTruthful   = errors.New("broke Truthful")
	ErrLoud       = errors.New("broke Loud")
	ErrPersistent = errors.New("broke Persistent")
	ErrPolite     = errors.New("broke Polite")
	ErrBounded    = errors.New("broke Bounded")
)

func broke(guarantee error, format string, args ...any) error {
	return fmt.Errorf("%w: %s", guarantee, fmt.Sprintf(format, args...))
}
