package nats

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

func TestAContextEndsTheWaitForASilentServer(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn := NewConn(Address{servers: []string{"nats://" + listener.Addr().String()}})
	defer conn.Close()
	for range 2 { // The connection stays usable.
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error, 1)
		go func() {
			_, err := conn.JetStream(ctx)
			ended <- err
		}()
		socket, err := listener.Accept()
		cancel()
		if err != nil {
			t.Fatal(err)
		}
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want the context's error", err)
		}
		socket.Close()
	}
}

func TestADuplicateWithNoSequenceIsNoAcknowledgement(t *testing.T) {
	for sequence, want := range []error{errIDHeld, nil} {
		if err := checkAck(&jetstream.PubAck{Stream: "S", Sequence: uint64(sequence), Duplicate: true}, "S"); !errors.Is(err, want) {
			t.Errorf("sequence %d: got %v", sequence, err)
		}
	}
}
