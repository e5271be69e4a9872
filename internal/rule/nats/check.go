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
func (l *Conn) streamConfig(ctx context.Context, name string) (*jetstream.StreamConfig, error) {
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

// CheckStore returns why [OpenStore] would fail, as far as can be told without reading the
// state or taking it over.
func CheckStore(ctx context.Context, link *Conn, bucket string) error {
	s := newStore(link, bucket)
	config, err := link.streamConfig(ctx, s.name)
	if config != nil {
		err = s.checkConfig(config)
	}
	if err != nil {
		return s.explain(err)
	}
	return nil
}

// Check logs in, and reads the stream's settings if it exists.
func (n *Sink) Check(ctx context.Context) error {
	config, err := n.link.streamConfig(ctx, n.stream)
	switch {
	case config == nil:
	case config.NoAck:
		err = fmt.Errorf("the stream %s is set to acknowledge nothing", n.stream)
	case !slices.ContainsFunc(config.Subjects, func(pattern string) bool { return overlaps(pattern, n.prefix) }):
		err = fmt.Errorf("the stream %s takes no subject under %s, only %v", n.stream, n.prefix, config.Subjects)
	}
	if err != nil {
		return n.link.explain(err)
	}
	return nil
}
