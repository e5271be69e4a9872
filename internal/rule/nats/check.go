package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
)

// streamConfig logs in, and returns the settings of a stream, or nil if it does not
// exist yet. It changes nothing.
func (c *Conn) streamConfig(ctx context.Context, name string) (*jetstream.StreamConfig, error) {
	js, err := c.JetStream(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := withTimeout(ctx)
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

// CheckStore returns why [OpenStore] would fail, as far as can be told without reading the
// state or taking it over.
func CheckStore(ctx context.Context, conn *Conn, bucket string) error {
	s := newStore(conn, bucket)
	config, err := conn.streamConfig(ctx, s.name)
	if config != nil {
		err = s.checkConfig(config)
	}
	if err != nil {
		return s.explain(err)
	}
	return nil
}

// Check logs in, and reads the stream's settings if it exists.
func (s *Sink) Check(ctx context.Context) error {
	config, err := s.conn.streamConfig(ctx, s.stream)
	switch {
	case config == nil:
	case config.NoAck:
		err = fmt.Errorf("the stream %s is set to acknowledge nothing", s.stream)
	case !slices.ContainsFunc(config.Subjects, func(pattern string) bool { return overlaps(pattern, s.prefix) }):
		err = fmt.Errorf("the stream %s takes no subject under %s, only %v", s.stream, s.prefix, config.Subjects)
	}
	if err != nil {
		return s.conn.explain(err)
	}
	return nil
}
