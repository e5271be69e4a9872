package proxy

import (
	"bufio"
	"io"
	"net"
	"net/http"
)

// statusWriter calls answered with the status of the answer.
type statusWriter struct {
	http.ResponseWriter
	answered func(code int)
}

func (w statusWriter) WriteHeader(code int) {
	w.answered(code)
	w.ResponseWriter.WriteHeader(code)
}

func (w statusWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.answered(http.StatusSwitchingProtocols)
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

func (w statusWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// closeBody calls closed when it ends or is closed.
type closeBody struct {
	io.ReadCloser
	closed func()
}

func (b closeBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.closed()
	}
	return n, err
}

func (b closeBody) Close() error {
	b.closed()
	return b.ReadCloser.Close()
}
