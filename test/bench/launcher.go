//go:build linux

package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A launcher fills in the variables of a command, and makes what they name.
type launcher struct {
	*bench
	resource, kubeconfig string

	delivered *io.PipeReader // what a webhook or NATS has got, a line for each event
	cleanups  []func()
	err       error
}

func (l *launcher) words(command string) []string {
	words := strings.Fields(command)
	for i, word := range words {
		words[i] = os.Expand(word, l.expand)
	}
	if words[0] == "kubectl" {
		words[0] = l.kubectl
	} else {
		words[0] = l.binary(words[0])
	}
	return words
}

func (l *launcher) expand(variable string) string {
	switch variable {
	case "dir":
		return l.newDir()
	case "webhook":
		return l.startWebhook()
	case "nats":
		return l.startNATS()
	}
	in := inputs[l.resource]
	return map[string]string{
		"resource": l.resource, "path": in.path, "kubeconfig": l.kubeconfig, "cache": l.binary("kubectl-cache"),
		"when": in.when, "small": in.small, "whole": in.whole, "template": "{.metadata.name} " + in.fields + `{"\n"}`,
		"differs": in.whole + " != " + strings.Replace(in.whole, "object", "oldObject", 1),
	}[variable]
}

func (l *launcher) close() {
	if l.delivered != nil {
		_ = l.delivered.Close()
	}
	for _, cleanup := range slices.Backward(l.cleanups) {
		cleanup()
	}
}

func (l *launcher) ok(err error) bool {
	l.err = errors.Join(l.err, err)
	return err == nil
}

func (l *launcher) newDir() string {
	dir, err := os.MkdirTemp(l.dir, "subject")
	if l.ok(err) {
		l.cleanups = append(l.cleanups, func() { _ = os.RemoveAll(dir) })
	}
	return dir
}

// receiver returns where a sink's receiver puts each event, one at a time. A write fails only once the trial is over.
func (l *launcher) receiver() func(event []byte) {
	var w *io.PipeWriter
	l.delivered, w = io.Pipe()
	return func(event []byte) { _, _ = w.Write(append(event, '\n')) }
}

func (l *launcher) startWebhook() string {
	receive := l.receiver()
	webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		event, _ := io.ReadAll(r.Body) // A part of one is a wrong answer.
		receive(event)
	}))
	l.cleanups = append(l.cleanups, webhook.Close)
	return webhook.URL
}

// startNATS has a stream that keeps little, so that the disk does not set the pace.
func (l *launcher) startNATS() string {
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: l.newDir(),
		MaxPayload: 4 << 20, MaxPending: 1 << 30, NoLog: true, NoSigs: true,
	})
	if !l.ok(err) {
		return ""
	}
	s.Start()
	l.cleanups = append(l.cleanups, s.Shutdown)
	s.ReadyForConnections(time.Minute) // If it is not, Connect says so.
	conn, err := nats.Connect(s.ClientURL())
	if !l.ok(err) {
		return ""
	}
	l.cleanups = append(l.cleanups, conn.Close)
	js, _ := jetstream.New(conn) // Only an option can fail.
	_, err = js.CreateStream(context.Background(), jetstream.StreamConfig{
		Name: "STEADYWATCH", Subjects: []string{"steadywatch.>"}, Storage: jetstream.MemoryStorage, MaxBytes: 64 << 20,
	})
	receive := l.receiver()
	events, subscribeErr := conn.Subscribe("steadywatch.>", func(m *nats.Msg) { receive(m.Data) })
	l.ok(errors.Join(err, subscribeErr, events.SetPendingLimits(-1, -1), conn.Flush()))
	return s.ClientURL()
}
