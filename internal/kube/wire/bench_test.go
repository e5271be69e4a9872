package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/sample"
)

// BenchmarkScanner is the reason that the scanner exists. The two alternate, so
// that a machine that changes its speed changes it for both.
func BenchmarkScanner(b *testing.B) {
	pods := sample.Kind(sample.Pod).JSON(500, false)
	s, decoder := scanner{}, jsontext.NewDecoder(bytes.NewReader(nil))
	var parts outline
	var ours, theirs time.Duration
	for i := 0; b.Loop(); i++ {
		pod := pods[i%len(pods)]
		s.data = pod
		began := time.Now()
		s.outline(0, &parts)
		between := time.Now()
		decoder.Reset(bytes.NewBuffer(pod), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
		_, err := decoder.ReadValue()
		ours, theirs = ours+between.Sub(began), theirs+time.Since(between)
		if err != nil || s.err != nil {
			b.Fatal(err, s.err)
		}
	}
	b.ReportMetric(float64(ours)/float64(b.N), "scanner-ns")
	b.ReportMetric(float64(theirs)/float64(b.N), "jsontext-ns")
}

// loop repeats its data without end.
type loop struct {
	data []byte
	at   int
}

func (l *loop) Read(p []byte) (int, error) {
	n := copy(p, l.data[l.at:])
	l.at = (l.at + n) % len(l.data)
	return n, nil
}

func BenchmarkEvent(b *testing.B) {
	var pod corev1.Pod
	if err := json.Unmarshal(testkit.Value(os.ReadFile("../../../test/testdata/pod.json")), &pod); err != nil {
		b.Fatal(err)
	}
	pod.ResourceVersion = "1234567"
	for f, name := range [...]string{JSON: "json", Protobuf: "protobuf"} {
		b.Run(name, func(b *testing.B) {
			events := NewEventReader(&loop{data: bytes.Repeat(frame(b, Format(f), "MODIFIED", &pod), 16)}, Format(f), configMaps)
			for b.Loop() {
				testkit.Value(events.Next())
			}
		})
	}
}

func BenchmarkVariedEvents(b *testing.B) {
	for name, kind := range map[string]sample.Kind{"pods": sample.Pod, "widgets": sample.Widget, "leases": sample.Lease} {
		var stream []byte
		for _, body := range kind.JSON(500, false) {
			stream = fmt.Appendf(stream, `{"type":"ADDED","object":%s}`+"\n", body)
		}
		b.Run(name, func(b *testing.B) {
			events := NewEventReader(&loop{data: stream}, JSON, configMaps)
			for b.Loop() {
				testkit.Value(events.Next())
			}
		})
	}
}
