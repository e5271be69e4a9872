package lazyjson

// classify is [classifyPortably] in SSE2, which every such processor has. It makes a step over a value three times as fast.
//
//go:noescape
func classify(b *block) (quotes, backslashes, opening, closing uint64)
