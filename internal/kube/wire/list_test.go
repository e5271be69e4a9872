package wire

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

func TestAPreviewFindsTheTokenFromAnyItem(t *testing.T) {
	const (
		items    = `"items": [{"metadata":{"name":"a"}}, {"metadata":{"name":"b"}} ,{"metadata":{"name":"c"}}]`
		metadata = `"metadata":{"continue":"next","resourceVersion":"7"}`
	)
	for name, list := range map[string]string{"built-in": "{" + metadata + "," + items + "}", "custom": "{" + items + "," + metadata + "}"} {
		for _, size := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader} {
			body := strings.NewReader(list)
			reader := NewListReader(size(body), JSON, configMaps)
			var names string
			_, err := reader.Read(func(o *Object) error {
				page, err := reader.Preview()(strings.NewReader(list[len(list)-body.Len():]))
				testkit.Equal(t, page.Continue+" "+page.ResourceVersion, "next 7", name)
				names += string(o.Name)
				return err
			})
			testkit.Must(t, err)
			testkit.Equal(t, names, "abc", name)
		}
	}
}
