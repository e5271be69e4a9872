package memnet

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func TestAWriterWaitsForASlowReaderInSimulatedTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := Listen()
		accepted := make(chan net.Conn)
		go func() {
			c, _ := l.Accept()
			accepted <- c
		}()
		client, err := l.Dial(t.Context(), "", "")
		if err != nil {
			t.Fatal(err)
		}
		server, began := <-accepted, time.Now()
		_ = server.SetDeadline(began.Add(time.Hour))
		if _, err := server.Write(make([]byte, window)); err != nil {
			t.Fatal(err)
		}
		if _, err := server.Write([]byte{0}); !errors.Is(err, os.ErrDeadlineExceeded) || time.Since(began) != time.Hour {
			t.Errorf("a write past the window gave %v after %v", err, time.Since(began))
		}
		_ = server.Close()
		if data, err := io.ReadAll(client); len(data) != window || err != nil {
			t.Errorf("read %d bytes after the close, then %v", len(data), err)
		}
	})
}
