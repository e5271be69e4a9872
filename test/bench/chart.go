//go:build linux

package main

import (
	"bytes"
	"fmt"
)

// pairs are the jobs that are drawn.
var pairs = []struct{ job, ours, peer, peerLabel string }{
	{"corev1.Pod", "pod", "typed-informer", "typed informer"},
	{"corev1.Pod, KeepObjects", "pod-kept", "typed-informer", "typed informer"},
	{"json.RawMessage", "raw", "dynamic-informer", "dynamic informer"},
	{"custom resource, small struct", "widget", "widget-informer", "dynamic informer"},
	{"metadata only", "metadata", "metadata-informer", "metadata informer"},
	{"follow -o json", "json", "kubectl-json", "kubectl"},
}

// chart draws the CPU for an event of a backlog. Each pair has its own scale,
// since the jobs differ by a factor of fifty.
func (all results) chart() []byte {
	const left, width, top, step, bar = 200, 380, 52, 50, 18
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="780" height="%d" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="10" y="22" font-size="15" font-weight="bold">CPU for one event of a backlog (each pair to its own scale)</text>
`, top+step*len(pairs))
	for i, p := range pairs {
		y, ours, peer := top+i*step, all[p.ours]["churn"].median(), all[p.peer]["churn"].median()
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n", left-10, y+bar+4, p.job)
		draw := func(y int, value float64, color, label string) {
			length := width * value / max(ours, peer, 1e-9)
			fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/><text x="%.1f" y="%d">%s µs, %s</text>`+"\n",
				left, y, length, bar-2, color, left+length+6, y+bar-5, digits(value), label)
		}
		draw(y, ours, "#0b6bcb", "steadywatch")
		draw(y+bar, peer, "#9aa4af", p.peerLabel)
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}
