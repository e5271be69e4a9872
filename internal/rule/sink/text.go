package sink

import (
	"fmt"
	"io"
	"iter"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// textLimit leaves room for a system's whole bundle of certificates.
const textLimit = 1 << 20

// ReadText reads a small file as any editor or shell may have saved it: in UTF-8
// or, with a byte order mark, in UTF-16.
func ReadText(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), textLimit+1))
	if len(text) > textLimit {
		return "", fmt.Errorf("%s is larger than 1 MiB", path)
	}
	return string(text), err
}

// lines yields the lines that are neither blank nor a # comment, trimmed, with
// their numbers.
func lines(text string) iter.Seq2[int, string] {
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	return func(yield func(int, string) bool) {
		for i, line := range strings.Split(text, "\n") {
			if line = strings.TrimSpace(line); line != "" && line[0] != '#' && !yield(i+1, line) {
				return
			}
		}
	}
}
