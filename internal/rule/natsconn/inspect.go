package natsconn

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

// Inspect logs in, and returns the settings of a stream, or nil if it does not
// exist yet. It changes nothing.
func (l *Link) Inspect(ctx context.Context, name string) (*jetstream.StreamConfig, error) {
	js, err := l.JetStream(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	stream, err := js.Stream(ctx, name)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("find the stream %s: %w", name, err)
	}
	return &stream.CachedInfo().Config, nil
}
