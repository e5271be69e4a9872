package testkit

import (
	"slices"
	"strings"
	"sync"
)

// Log is text that may be read while it is being written.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

// Write implements [io.Writer].
func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Lines returns the lines that contain any of the words, or all lines if there is no word.
func (l *Log) Lines(words ...string) []string {
	var lines []string
	for line := range strings.Lines(l.String()) {
		if len(words) == 0 || slices.ContainsFunc(words, func(word string) bool { return strings.Contains(line, word) }) {
			lines = append(lines, line)
		}
	}
	return lines
}
