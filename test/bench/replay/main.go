// Replay serves a made-up history of Pods and Widgets over HTTP/2 and TLS, far
// faster than a real server can. It takes [load.Order]s on standard input.
package main

import (
	"encoding/json"
	"encoding/pem"
	"flag"
	"log"
	"net/http/httptest"
	"os"
	"time"

	"github.com/steadywatch/steadywatch/test/bench/load"
)

func main() {
	objects := flag.Int("objects", 10_000, "how many objects there are")
	pod := flag.String("pod", "testdata/pod.json", "the Pod that they are copies of")
	flag.Parse()
	if err := run(*objects, *pod); err != nil {
		log.Fatal(err)
	}
}

func run(objects int, pod string) error {
	forms, err := loadForms(pod)
	if err != nil {
		return err
	}
	s := newServer(load.History{Objects: objects}, forms)
	listener := httptest.NewUnstartedServer(s)
	listener.EnableHTTP2 = true
	listener.StartTLS()
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: listener.Certificate().Raw})

	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for in.More() {
		var order load.Order
		if err := in.Decode(&order); err != nil {
			return err
		}
		if err := out.Encode(load.Receipt{URL: listener.URL, CA: ca, Written: s.obey(order)}); err != nil {
			return err
		}
	}
	return nil
}

func (s *server) obey(order load.Order) (written []int64) {
	if order.Spacing == 0 {
		s.advance(order.Changes, order.Expire)
		return nil
	}
	for range order.Changes {
		time.Sleep(time.Duration(order.Spacing) * time.Microsecond)
		written = append(written, time.Now().UnixNano())
		s.advance(1, false)
	}
	return written
}
