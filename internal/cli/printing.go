package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/rule/output"
)

const (
	// Events that follow each other more closely than burstGap are a burst.
	burstGap    = 200 * time.Microsecond
	burstBuffer = 64 << 10
)

// printing is standard output as a sink, with one write an event.
type printing struct {
	printer output.Printer
	out     *bufio.Writer // that the printer writes to
}

func (p printing) Deliver(_ context.Context, e *output.Event) error {
	if err := p.printer.Print(e); err != nil {
		return abortPrinting(err)
	}
	return abortPrinting(p.out.Flush())
}

// abortPrinting ends the run: after a part of a line, a retry would only add to
// the damage.
func abortPrinting(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.EPIPE):
		return steadywatch.Abort(errClosedPipe)
	}
	return steadywatch.Abort(fmt.Errorf("cannot print the event: %w", err))
}

// burstPrinting writes an event that comes alone at once, and lets those of a
// burst share their writes, which are half of what an event costs. The library's
// flush brings out the last of them.
//
// It is not for saved state: if the reader stopped halfway through a write, it
// would not be known which events it had.
type burstPrinting struct {
	printing
	last time.Time
}

func (p *burstPrinting) Deliver(ctx context.Context, e *output.Event) error {
	var err error
	if time.Since(p.last) > burstGap {
		err = p.printing.Deliver(ctx, e)
	} else {
		err = abortPrinting(p.printer.Print(e))
	}
	p.last = time.Now()
	return err
}

func (p *burstPrinting) Flush(context.Context) error { return abortPrinting(p.out.Flush()) }

// lineWriter is a bufio.Writer that never splits what it is given, so that each
// write ends with a whole event.
type lineWriter struct{ *bufio.Writer }

func (w lineWriter) Write(p []byte) (int, error) {
	if len(p) > w.Available() {
		if err := w.Flush(); err != nil {
			return 0, err
		}
	}
	return w.Writer.Write(p)
}
