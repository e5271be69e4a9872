package command_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/steadywatch/steadywatch/internal/rule/output"
	"github.com/steadywatch/steadywatch/test/natsbed"
	"github.com/steadywatch/steadywatch/test/rig"
)

// BenchmarkPublish sends the same Pods through the sink and through nats.go
// alone, alternately, to one stream on disk. nats.go gets its payloads ready-made.
func BenchmarkPublish(b *testing.B) {
	const batch, objects = 2000, 1000
	pod, err := os.ReadFile("../testdata/pod.json")
	rig.Must(b, err)
	body := json.RawMessage(bytes.TrimSpace(pod))
	address := natsbed.Start(b, 1).Nodes[0].Server.ClientURL()
	js, err := link(b, address).JetStream(b.Context())
	rig.Must(b, err)
	_, err = js.CreateStream(b.Context(), jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"sw.>"}}) // A long run would fill the sink's own.
	rig.Must(b, err)
	s := newSink(b, address)
	rig.Must(b, flush(b, s, event("first", 0, 0)))

	var ours, theirs time.Duration
	for round := 0; b.Loop(); round++ {
		events, payloads, acks := make([]*output.Event, batch), make([][]byte, batch), make([]jetstream.PubAckFuture, batch)
		for i := range events {
			events[i] = event(fmt.Sprint("web-", i%objects), round*batch+i, 0)
			events[i].Object = &body
			payloads[i] = output.AppendJSON(nil, events[i])
		}
		began := time.Now()
		rig.Must(b, flush(b, s, events...))
		ours, began = ours+time.Since(began), time.Now()
		for i, e := range events {
			acks[i], err = js.PublishAsync("sw.deployments%2Eapps.shop."+e.Name, payloads[i], jetstream.WithMsgID("alone-"+e.ID))
			rig.Must(b, err)
		}
		for _, ack := range acks {
			select {
			case <-ack.Ok():
			case err := <-ack.Err():
				b.Fatal(err)
			}
		}
		theirs += time.Since(began)
	}
	b.ReportMetric(float64(b.N*batch)/ours.Seconds(), "sink-events/s")
	b.ReportMetric(float64(b.N*batch)/theirs.Seconds(), "nats.go-events/s")
	b.ReportMetric(100*theirs.Seconds()/ours.Seconds(), "%-of-nats.go")
}
