//go:build !amd64

package lazyjson

func classify(b *block) (quotes, backslashes, opening, closing uint64) { return classifyPortably(b) }
