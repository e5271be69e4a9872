package nats

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// A stream that is created here refuses messages when it is full, and the sink
// makes room by removing what the consumers have acknowledged. No retention policy
// of JetStream's fits: interest drops what comes before the first consumer, a
// work queue has one consumer for each subject, and neither allows a replay.
const (
	maxStreamSize = 1 << 30
	minStreamSize = 1 << 20

	// removeAcknowledged, in a stream's metadata, lets the sink make room in it.
	removeAcknowledged = "steadywatch.remove-acknowledged"

	// duplicateWindow is longer than several failovers.
	duplicateWindow = 2 * time.Minute
)

// findStream reads the stream's settings, unless it has done so lately.
func (s *Sink) findStream(ctx context.Context, js jetstream.JetStream) error {
	if s.config != nil && (s.config.MaxBytes <= 0 || s.sent < s.config.MaxBytes/16) {
		return nil
	}
	stream, err := js.Stream(ctx, s.stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = s.createStream(ctx, js)
	} else if err != nil {
		err = fmt.Errorf("find the stream %s: %w", s.stream, err)
	}
	if err != nil {
		return err
	}
	info := stream.CachedInfo()
	c := &info.Config
	if s.config, s.sent = c, 0; c.NoAck {
		return fmt.Errorf("the stream %s is set to acknowledge nothing", s.stream)
	}
	if c.Retention == jetstream.LimitsPolicy && c.MaxBytes <= 0 && c.MaxMsgs <= 0 && c.MaxAge <= 0 && c.MaxMsgsPerSubject <= 0 {
		s.warnOnce.Do(func() { s.Logger.Warn("the stream has no limit, and can fill the disk", "nats_stream", s.stream) })
	}
	if c.MaxBytes > 0 && info.State.Bytes > uint64(c.MaxBytes-c.MaxBytes/8) {
		_ = makeRoom(ctx, js, s.stream) // It is tried again, and reported, once the stream is full.
	}
	return nil
}

// createStream takes at most half of the room that is left. A server reserves all of
// a stream's limit, and tells how much it has only by refusing.
func (s *Sink) createStream(ctx context.Context, js jetstream.JetStream) (jetstream.Stream, error) {
	// The first token alone, so that fleet.a and fleet.b can share the stream.
	root, _, _ := strings.Cut(s.prefix, ".")
	config := jetstream.StreamConfig{
		Name: s.stream, Subjects: []string{root + ".>"}, Duplicates: duplicateWindow,
		MaxBytes: 2 * maxStreamSize, Discard: jetstream.DiscardNew, Metadata: map[string]string{removeAcknowledged: "true"},
	}
	stream, err := createReplicated(ctx, js, config)
	for lacksStorage(err) && config.MaxBytes > 2*minStreamSize {
		config.MaxBytes /= 2
		stream, err = createReplicated(ctx, js, config)
	}
	if err != nil {
		return nil, err
	}
	config = stream.CachedInfo().Config
	config.MaxBytes /= 2
	if halved, err := js.UpdateStream(ctx, config); err == nil { // If this user may not, the stream still has a limit.
		stream = halved
	}
	return stream, nil
}

// JetStream's codes that nats.go has no name for.
const (
	codeAccountFull       jetstream.ErrorCode = 10002
	codeNoPeers           jetstream.ErrorCode = 10005
	codeServerFull        jetstream.ErrorCode = 10023
	codeNoStorage         jetstream.ErrorCode = 10047
	codeNotStored         jetstream.ErrorCode = 10077
	codeOverAccountsLimit jetstream.ErrorCode = 10122
)

func lacksStorage(err error) bool {
	return hasCode(err, codeNoStorage, codeOverAccountsLimit) || refusedWith(err, codeNoPeers, "insufficient storage")
}

func isFull(err error) bool {
	return hasCode(err, codeAccountFull, codeServerFull) ||
		refusedWith(err, codeNotStored, "maximum bytes exceeded") || refusedWith(err, codeNotStored, "maximum messages exceeded")
}

// refusedWith is for the codes that have several causes.
func refusedWith(err error, code jetstream.ErrorCode, cause string) bool {
	answer, ok := errors.AsType[*jetstream.APIError](err)
	return ok && answer.ErrorCode == code && strings.Contains(answer.Description, cause)
}

// makeRoom removes the oldest messages that every consumer has acknowledged. It
// leaves three quarters for a replay. The error says why none can go.
func makeRoom(ctx context.Context, js jetstream.JetStream, name string) error {
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return err
	}
	info := stream.CachedInfo()
	if info.Config.Metadata[removeAcknowledged] != "true" || info.State.Msgs == 0 {
		return errors.New("remove messages, or raise the limit")
	}
	consumers, err := allConsumers(ctx, stream)
	if err != nil {
		return fmt.Errorf("list the consumers: %w", err)
	}
	first, durable := info.State.FirstSeq, false
	keep := first + (info.State.Msgs+3)/4
	for _, c := range consumers {
		if keep, err = firstUnacknowledged(ctx, stream, c, keep); err != nil {
			return fmt.Errorf("see what the consumer %s has yet to read: %w", c.Name, err)
		}
		if keep <= first {
			return fmt.Errorf("the consumer %s has yet to acknowledge the oldest message", c.Name)
		}
		durable = durable || c.Config.Durable != ""
	}
	if !durable { // A temporary consumer must not cause the first durable one to lose events.
		return errors.New("the stream keeps every message until it has a durable consumer")
	}
	if err := stream.Purge(ctx, jetstream.WithPurgeSequence(keep)); err != nil {
		return fmt.Errorf("remove what is acknowledged: %w", err)
	}
	return nil
}

// allConsumers fails if one is on a node that is down, which the server's list would
// leave out.
func allConsumers(ctx context.Context, stream jetstream.Stream) (all []*jetstream.ConsumerInfo, _ error) {
	answered := map[string]bool{}
	infos := stream.ListConsumers(ctx)
	for c := range infos.Info() {
		all, answered[c.Name] = append(all, c), true
	}
	err := infos.Err()
	if err != nil {
		return nil, err
	}
	names := stream.ConsumerNames(ctx)
	for name := range names.Name() {
		if !answered[name] {
			err = fmt.Errorf("%s does not answer", name)
		}
	}
	return all, errors.Join(err, names.Err())
}

// firstUnacknowledged returns the sequence number of the first message that c has not
// acknowledged, or limit if that is less.
func firstUnacknowledged(ctx context.Context, stream jetstream.Stream, c *jetstream.ConsumerInfo, limit uint64) (uint64, error) {
	next := c.AckFloor.Stream + 1
	if c.NumAckPending == 0 {
		next = max(next, c.Delivered.Stream+1)
	}
	filters := c.Config.FilterSubjects
	if c.Config.FilterSubject != "" {
		filters = []string{c.Config.FilterSubject}
	}
	if len(filters) == 0 || next >= limit {
		return min(next, limit), nil
	}
	// A consumer's position stands still while nothing passes its filters.
	for _, filter := range filters {
		switch m, err := stream.GetMsg(ctx, next, jetstream.WithGetMsgSubject(filter)); {
		case err == nil:
			limit = min(limit, m.Sequence)
		case !errors.Is(err, jetstream.ErrMsgNotFound):
			return 0, err
		}
	}
	return limit, nil
}
