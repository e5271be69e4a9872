package guard

import (
	"context"
	"fmt"
	"net"
)

// Listen listens on a loopback address that the certificate covers, and refuses
// any other. It resolves no name: a hosts file may send localhost anywhere.
func Listen(ctx context.Context, address string) (net.Listener, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, fmt.Errorf("listen: %w", err)
	}
	switch host {
	case "localhost":
		host = "127.0.0.1"
	case "127.0.0.1", "::1":
	default:
		return nil, fmt.Errorf("listen on %q: the proxy holds your credentials, so the host must be localhost, 127.0.0.1 or ::1", address)
	}
	return new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, port))
}
