// Server runs a [replay.Server]. It takes [load.Order]s on standard input.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"os"
	"time"

	"github.com/steadywatch/steadywatch/test/bench/load"
	"github.com/steadywatch/steadywatch/test/bench/replay"
)

func main() {
	objects := flag.Int("objects", 10_000, "how many objects there are")
	pod := flag.String("pod", "testdata/pod.json", "the Pod that they are copies of")
	flag.Parse()
	if err := run(*objects, *pod); err != nil {
		log.Fatal(err)
	}
}

func run(objects int, path string) error {
	pod, err := replay.ReadPod(path)
	if err != nil {
		return err
	}
	s := replay.New(objects, pod)
	listener, ca := replay.Listen(s)

	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for in.More() {
		var order load.Order
		if err := in.Decode(&order); err != nil {
			return err
		}
		if err := out.Encode(load.Receipt{URL: listener.URL, CA: ca, Written: apply(s, order)}); err != nil {
			return err
		}
	}
	return nil
}

func apply(s *replay.Server, order load.Order) (written []int64) {
	if order.Spacing == 0 {
		s.Advance(order.Changes, order.Expire)
		return nil
	}
	for range order.Changes {
		time.Sleep(time.Duration(order.Spacing) * time.Microsecond)
		written = append(written, time.Now().UnixNano())
		s.Advance(1, false)
	}
	return written
}
