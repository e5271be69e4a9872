// Limit does the least that a sink could: it passes on each line of a watch, unread.
//
//	limit KUBECONFIG PATH exec|webhook|nats DESTINATION
package main

import (
	"bufio"
	"bytes"
	"context"
	"log"
	"net/http"
	"os"
	"os/exec"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

type sink func(line []byte) error

var sinks = map[string]func(ctx context.Context, destination string) sink{"exec": toCommand, "webhook": toWebhook, "nats": toNATS}

func main() {
	ctx, kubeconfig, path := context.Background(), os.Args[1], os.Args[2]
	deliver := sinks[os.Args[3]](ctx, os.Args[4])
	client := kubernetes.NewForConfigOrDie(testkit.Value(clientcmd.BuildConfigFromFlags("", kubeconfig)))
	watch := testkit.Value(client.RESTClient().Get().AbsPath(path).Param("watch", "true").SetHeader("Accept", "application/json").Stream(ctx))
	for in := bufio.NewReaderSize(watch, 2<<20); ; {
		if err := deliver(testkit.Value(in.ReadSlice('\n'))); err != nil {
			log.Fatal(err)
		}
	}
}

func toCommand(ctx context.Context, command string) sink {
	return func(line []byte) error {
		cmd := exec.CommandContext(ctx, "sh", "-c", command)
		cmd.Stdin, cmd.Stdout = bytes.NewReader(line), os.Stdout
		return cmd.Run()
	}
}

func toWebhook(ctx context.Context, url string) sink {
	return func(line []byte) error {
		resp, err := http.DefaultTransport.RoundTrip(testkit.Value(http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(line))))
		if err != nil {
			return err
		}
		return resp.Body.Close()
	}
}

// toNATS has as many bytes and messages under way as the product has.
func toNATS(_ context.Context, url string) sink {
	js := testkit.Value(jetstream.New(testkit.Value(nats.Connect(url))))
	var sent int
	var acks []jetstream.PubAckFuture
	return func(line []byte) error {
		sent++
		ack, err := js.PublishAsync("steadywatch.limit", line, jetstream.WithMsgID(strconv.Itoa(sent)), jetstream.WithRetryAttempts(0))
		if acks = append(acks, ack); err != nil || len(acks) < min(1024, 4<<20/len(line)) {
			return err
		}
		select {
		case <-acks[0].Ok():
		case err = <-acks[0].Err():
		}
		acks = acks[1:]
		return err
	}
}
