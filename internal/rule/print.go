package rule

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/rule/output"
)

// ErrClosedPipe says that nobody reads the output any more. It stops a rule as the
// end of its context does.
var ErrClosedPipe = errors.New("the reader of the output has left")

// Printer is the [Destination] that writes events as text. It serves one rule.
type Printer struct {
	w      io.Writer
	buffer *bufio.Writer
	format output.Printer // writes to buffer
}

// NewPrinter takes the arguments of [output.New].
func NewPrinter(format string, w io.Writer, opts output.Options) (p *Printer, err error) {
	p = &Printer{w: w, buffer: bufio.NewWriterSize(w, 64<<10)}
	p.format, err = output.New(format, lineWriter{p.buffer}, opts)
	return p, err
}

func (p *Printer) newSink(w *worker) delivery {
	p.buffer.Reset(p.w) // An earlier term may have left events in it.
	if w.State.Saved() {
		return delivery{sink: printSink{p}, borrows: true}
	}
	return delivery{sink: &burstSink{printSink: printSink{p}}, borrows: true}
}

func (*Printer) check(context.Context) error { return nil }
func (*Printer) identify(addTrait)           {}

// printSink makes one write for each event.
type printSink struct{ *Printer }

func (p printSink) Deliver(_ context.Context, e *output.Event) error {
	if err := p.format.Print(e); err != nil {
		return abortPrinting(err)
	}
	return abortPrinting(p.buffer.Flush())
}

// abortPrinting ends the run: after a part of a line, a retry would only add to
// the damage.
func abortPrinting(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.EPIPE):
		return steadywatch.Abort(ErrClosedPipe)
	}
	return steadywatch.Abort(fmt.Errorf("cannot print the event: %w", err))
}

// Events that follow each other more closely than burstGap are a burst.
const burstGap = 200 * time.Microsecond

// burstSink writes an event that comes alone at once, and lets those of a burst
// share their writes, which are half of what an event costs. The library's flush
// writes the last of them.
//
// It is not for saved state: if the reader stopped in the middle of a write, it
// would not be known which events it had.
type burstSink struct {
	printSink
	last time.Time
}

func (p *burstSink) Deliver(ctx context.Context, e *output.Event) error {
	if gap := time.Since(p.last); gap <= burstGap {
		p.last = p.last.Add(gap)
		return abortPrinting(p.format.Print(e))
	}
	err := p.printSink.Deliver(ctx, e)
	p.last = time.Now()
	return err
}

func (p *burstSink) Flush(context.Context) error { return abortPrinting(p.buffer.Flush()) }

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
