package localtls

import (
	"net"
	"net/netip"
	"testing"
)

// FuzzLoopback sees that what would be listened on is a loopback address in
// numbers, which no resolver can change.
func FuzzLoopback(f *testing.F) {
	for _, seed := range []string{"localhost:0", "127.0.0.1:8080", "[::1]:1", ":1", "[127.0.0.1]:1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, address string) {
		chosen, err := loopback(address)
		if err != nil {
			return
		}
		host, _, _ := net.SplitHostPort(chosen)
		if ip, err := netip.ParseAddr(host); err != nil || !ip.IsLoopback() {
			t.Fatalf("%q became %q", address, chosen)
		}
	})
}
