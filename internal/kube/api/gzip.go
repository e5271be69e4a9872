package api

import (
	"bufio"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
)

func isCompressed(header http.Header) bool { return header.Get("Content-Encoding") == "gzip" }

// Uncompressed returns the content of an answer. net/http leaves that to a request that has set
// Accept-Encoding itself.
func Uncompressed(body io.Reader, header http.Header) (io.Reader, error) {
	if !isCompressed(header) {
		return body, nil
	}
	content, err := gzip.NewReader(bufio.NewReaderSize(body, 32<<10))
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return content, err
}

// uncompressRefusal lets an error be read for its cause.
func uncompressRefusal(resp *http.Response) {
	if resp.StatusCode < http.StatusBadRequest || !isCompressed(resp.Header) {
		return
	}
	content, err := Uncompressed(resp.Body, resp.Header)
	if err != nil {
		content = http.NoBody // The status still tells the most.
	}
	resp.Header.Del("Content-Encoding")
	resp.Body = struct {
		io.Reader
		io.Closer
	}{content, resp.Body}
}
