package wire

import (
	"bytes"
	"os"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// BenchmarkScanner is the reason that the scanner exists. The two take turns, so
// that a machine that changes its pace changes it for both.
func BenchmarkScanner(b *testing.B) {
	pod, err := os.ReadFile("../../test/testdata/pod.json")
	if err != nil {
		b.Fatal(err)
	}
	s, decoder := scanner{data: pod}, jsontext.NewDecoder(bytes.NewReader(nil))
	var parts outline
	var ours, theirs time.Duration
	for b.Loop() {
		began := time.Now()
		s.outline(0, &parts)
		between := time.Now()
		decoder.Reset(bytes.NewBuffer(pod), lenient)
		_, err := decoder.ReadValue()
		ours, theirs = ours+between.Sub(began), theirs+time.Since(between)
		if err != nil || s.err != nil {
			b.Fatal(err, s.err)
		}
	}
	b.ReportMetric(float64(ours)/float64(b.N), "scanner-ns")
	b.ReportMetric(float64(theirs)/float64(b.N), "jsontext-ns")
}
