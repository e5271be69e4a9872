package command_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/steadywatch/steadywatch/internal/rule/output"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/natsbed"
	"github.com/steadywatch/steadywatch/test/rig"
)

func nextOf(t *testing.T, c jetstream.Consumer) (m jetstream.Msg) {
	t.Helper()
	rig.Await(t, func() (err error) {
		m, err = c.Next(jetstream.FetchMaxWait(10 * time.Second))
		return err
	})
	return m
}

// take acknowledges that many messages, and returns the events' IDs.
func take(t *testing.T, c jetstream.Consumer, count int) (ids []string) {
	t.Helper()
	for range count {
		var e struct{ ID string }
		m := nextOf(t, c)
		rig.Must(t, json.Unmarshal(m.Data(), &e))
		rig.Must(t, m.DoubleAck(t.Context()))
		ids = append(ids, e.ID)
	}
	return ids
}

// isHeldBack passes over the other failures that a busy cluster has.
func isHeldBack(t *testing.T, s sink.Flusher, why string, events ...*output.Event) {
	t.Helper()
	rig.Await(t, func() error {
		err := flush(t, s, events...)
		if err == nil {
			t.Fatalf("the events were acknowledged, want an error with %q", why)
		} else if strings.Contains(err.Error(), why) {
			return nil
		}
		return err
	})
}

func idsOf(events []*output.Event) (ids []string) {
	for _, e := range events {
		ids = append(ids, e.ID)
	}
	return ids
}

func consumerOf(t *testing.T, js jetstream.JetStream, config jetstream.ConsumerConfig) (c jetstream.Consumer) {
	t.Helper()
	rig.Await(t, func() (err error) {
		c, err = js.CreateOrUpdateConsumer(t.Context(), "EVENTS", config)
		return err
	})
	return c
}

// A cluster of 2.10 holds the ID of a message that it refused, here for an hour.
func TestAFullStreamHoldsEventsBackUntilItHasRoom(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.WorkQueuePolicy, jetstream.LimitsPolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			t.Parallel()
			bed := natsbed.Start(t, 3)
			js := bed.JetStream()
			config := jetstream.StreamConfig{
				Name: "EVENTS", Subjects: []string{"sw.>"}, Replicas: 3, Duplicates: time.Hour,
				Retention: retention, MaxMsgs: 3, Discard: jetstream.DiscardNew,
			}
			rig.Await(t, func() error { _, err := js.CreateStream(t.Context(), config); return err })
			var events []*output.Event
			for i := range 10 {
				events = append(events, event(fmt.Sprint(i%5), i, 1))
			}
			s := newSink(t, bed.URL())
			for range 3 {
				isHeldBack(t, s, "the stream EVENTS is full", events...)
			}

			config.MaxMsgs = 10
			_, err := js.UpdateStream(t.Context(), config)
			rig.Must(t, err)
			rig.Await(t, func() error { return flush(t, newSink(t, bed.URL()), events...) }) // as after a restart
			rig.Await(t, func() error { return flush(t, s, events...) })
			bed.StepDown("EVENTS")
			got := take(t, consumerOf(t, js, jetstream.ConsumerConfig{Durable: "reader"}), len(events))
			slices.SortStableFunc(got, func(a, b string) int { return strings.Compare(a[:2], b[:2]) }) // by object
			if diff := cmp.Diff(slices.Sorted(slices.Values(idsOf(events))), got); diff != "" {
				t.Errorf("the stream (-want +got):\n%s", diff)
			}
		})
	}
}

func TestTheCreatedStreamDropsOnlyWhatEveryConsumerHasRead(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			t.Parallel()
			const disk = 4 << 20
			bed := natsbed.Start(t, nodes, func(o *server.Options) { o.JetStreamMaxStore, o.JetStreamMaxMemory = disk, disk })
			js, s := bed.JetStream(), newSink(t, bed.URL())
			var events []*output.Event
			for i := range 60 {
				events = append(events, event("a", i, 100<<10))
			}
			rig.Await(t, func() error { return flush(t, s, events[0]) })
			testkit.Equal(t, streamOf(t, js, "EVENTS").CachedInfo().Config.MaxBytes, disk/2)
			isHeldBack(t, s, "until it has a durable consumer", events...)
			consumerOf(t, js, jetstream.ConsumerConfig{InactiveThreshold: time.Hour, FilterSubject: "sw.none"})
			isHeldBack(t, s, "until it has a durable consumer", events...)

			fast := consumerOf(t, js, jetstream.ConsumerConfig{Durable: "fast"})
			slow := consumerOf(t, js, jetstream.ConsumerConfig{Durable: "slow", FilterSubjects: []string{"sw.*.bank.*", "sw.*.shop.*"}})
			consumerOf(t, js, jetstream.ConsumerConfig{Durable: "idle", FilterSubject: "sw.nodes.>"})
			stored := func() int { return int(streamOf(t, js, "EVENTS").CachedInfo().State.LastSeq) }
			gotFast, unacknowledged := take(t, fast, stored()), nextOf(t, slow)
			gotSlow := append([]string{events[0].ID}, take(t, slow, stored()-1)...)
			isHeldBack(t, s, "the consumer slow has yet to acknowledge", events...)
			testkit.Equal(t, streamOf(t, js, "EVENTS").CachedInfo().State.FirstSeq, 1)

			rig.Must(t, unacknowledged.DoubleAck(t.Context()))
			rig.Await(t, func() error {
				err := flush(t, s, events...)
				count := stored() - len(gotFast)
				gotFast, gotSlow = append(gotFast, take(t, fast, count)...), append(gotSlow, take(t, slow, count)...)
				return err
			})
			if diff := cmp.Diff([][]string{idsOf(events), idsOf(events)}, [][]string{gotFast, gotSlow}); diff != "" {
				t.Errorf("the consumers (-want +got):\n%s", diff)
			}
			if state := streamOf(t, js, "EVENTS").CachedInfo().State; state.Bytes < disk/4 {
				t.Errorf("only %d bytes are left for a replay", state.Bytes)
			}
		})
	}
}

func TestRoomIsMadeInAnExistingStreamOnlyIfItAllowsThat(t *testing.T) {
	t.Parallel()
	bed := natsbed.Start(t, 1)
	js, s := bed.JetStream(), newSink(t, bed.URL())
	config := jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"sw.>"}, MaxMsgs: 1, Discard: jetstream.DiscardNew}
	_, err := js.CreateStream(t.Context(), config)
	rig.Must(t, err)
	rig.Must(t, flush(t, s, event("a", 1, 1)))
	take(t, consumerOf(t, js, jetstream.ConsumerConfig{Durable: "reader"}), 1)
	failsWith(t, flush(t, s, event("a", 2, 1)), "raise the limit")

	config.Metadata = map[string]string{"steadywatch.remove-acknowledged": "true"}
	_, err = js.UpdateStream(t.Context(), config)
	rig.Must(t, err)
	rig.Must(t, flush(t, s, event("a", 2, 1)))
	expectIDs(t, js, event("a", 2, 1))
}

func TestAConsumerThatIsDownKeepsItsMessages(t *testing.T) {
	t.Parallel()
	bed := natsbed.Start(t, 3)
	js, s := bed.JetStream(), newSink(t, bed.URL())
	rig.Await(t, func() error {
		_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{
			Name: "EVENTS", Subjects: []string{"sw.>"}, Replicas: 3, MaxMsgs: 1, Discard: jetstream.DiscardNew,
			Metadata: map[string]string{"steadywatch.remove-acknowledged": "true"},
		})
		return err
	})
	rig.Await(t, func() error { return flush(t, s, event("a", 1, 1)) })
	take(t, consumerOf(t, js, jetstream.ConsumerConfig{Durable: "reader"}), 1)
	host := consumerOf(t, js, jetstream.ConsumerConfig{Durable: "single", Replicas: 1}).CachedInfo().Cluster.Leader
	bed.Nodes[slices.IndexFunc(bed.Nodes, func(n *natsbed.Node) bool { return n.Server.Name() == host })].Stop()
	isHeldBack(t, s, "single does not answer", event("a", 2, 1))
}

func TestAnotherStreamsAcknowledgementIsNone(t *testing.T) {
	t.Parallel()
	bed := natsbed.Start(t, 1)
	js, s := bed.JetStream(), newSink(t, bed.URL())
	rig.Must(t, flush(t, s, event("a", 1, 1)))
	testkit.Equal(t, streamOf(t, js, "EVENTS").CachedInfo().Config.MaxBytes, 1<<30)
	rig.Must(t, js.DeleteStream(t.Context(), "EVENTS"))
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "OTHER", Subjects: []string{"sw.>"}})
	rig.Must(t, err)
	failsWith(t, flush(t, s, event("a", 2, 1)), "the stream OTHER took the message")
}

func TestChangesOfTheStreamsLeaderLoseAndRepeatNothing(t *testing.T) {
	t.Parallel()
	bed := natsbed.Start(t, 3)
	s, want := newSink(t, bed.URL()), map[string][]string{}
	rig.Await(t, func() error { return flush(t, s, event("first", 0, 1)) })
	for round := range 2 {
		var events []*output.Event
		for i := range 400 {
			e := event(fmt.Sprint(i%5), round*400+i, 1)
			events, want[e.Name] = append(events, e), append(want[e.Name], e.ID)
		}
		done := make(chan error, 1)
		go func() { done <- rig.Poll(t.Context(), func() error { return flush(t, s, events...) }) }()
		bed.StepDown("EVENTS")
		rig.Must(t, <-done)
	}
	got := map[string][]string{}
	for _, m := range messages(t, streamOf(t, bed.JetStream(), "EVENTS"))[1:] {
		name := strings.TrimPrefix(m.Subject, "sw.deployments%2Eapps.shop.")
		id, _, _ := strings.Cut(m.Header.Get(jetstream.MsgIDHeader), ".")
		got[name] = append(got[name], id)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the stream (-want +got):\n%.2000s", diff)
	}
}
