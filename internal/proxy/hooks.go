package proxy

import (
	"bufio"
	"bytes"
	"compress/gzip"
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

// maxPeek is how much of an answer is read to find a CRD or a lock in it.
const maxPeek = 16 << 20

// peekBody returns what it can read of a body, without compression. The body can be read again.
func peekBody(resp *http.Response) []byte {
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxPeek))
	var rest io.Reader = resp.Body
	if err != nil {
		rest = failedReader{err}
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(body), rest), resp.Body}

	if plain, err := gzip.NewReader(bytes.NewReader(body)); err == nil {
		body, _ = io.ReadAll(io.LimitReader(plain, maxPeek)) // The client will find the same damage.
	}
	return body
}

type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }
