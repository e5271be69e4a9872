package localtls

import (
	"context"
	"fmt"
	"net"
	"strconv"
)

// Listen listens on a loopback address that the certificate covers, and refuses any other.
func Listen(ctx context.Context, address string) (net.Listener, error) {
	address, err := loopback(address)
	if err != nil {
		return nil, err
	}
	return new(net.ListenConfig).Listen(ctx, "tcp", address)
}

// CheckAddress returns the error that [Listen] would have for the form of address.
func CheckAddress(address string) error {
	_, err := loopback(address)
	return err
}

// loopback resolves no name: a hosts file may send localhost anywhere.
func loopback(address string) (string, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return "", fmt.Errorf("listen: %w", err)
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", fmt.Errorf("listen on %q: the port must be a number up to 65535", address)
	}
	switch host {
	case "localhost":
		return net.JoinHostPort("127.0.0.1", port), nil
	case "127.0.0.1", "::1":
		return address, nil
	}
	return "", fmt.Errorf("listen on %q: the proxy holds your credentials, so the host must be localhost, 127.0.0.1 or ::1", address)
}
