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
	seed := flag.Uint64("seed", 0, "what the objects are made from")
	flag.Parse()
	if err := run(replay.New(*seed)); err != nil {
		log.Fatal(err)
	}
}

func run(s *replay.Server) error {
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
	if order.Resource != "" {
		s.Reset(order.Resource, order.Objects)
	}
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
