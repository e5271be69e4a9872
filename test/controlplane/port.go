package controlplane

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

const loopback = "127.0.0.1"

// port is a loopback port held by a socket that is bound and never listens. The
// kernel gives it to nobody else, neither before the server has bound it too,
// with SO_REUSEPORT, nor while the server is down. Meanwhile a connection to it
// is refused, as to any closed port.
type port struct {
	number int
	socket *os.File
}

func reservePort() (port, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		return port{}, fmt.Errorf("reserve a port: %w", err)
	}
	unix.CloseOnExec(fd)
	p := port{socket: os.NewFile(uintptr(fd), "port")}

	// Sharing is allowed only after the bind, which could otherwise choose a
	// port that another reservation holds.
	bindErr := unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}})
	shareErr := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
	addr, err := unix.Getsockname(fd)
	if err := errors.Join(bindErr, shareErr, err); err != nil {
		p.release()
		return port{}, fmt.Errorf("reserve a port: %w", err)
	}
	p.number = addr.(*unix.SockaddrInet4).Port
	return p, nil
}

func (p port) address() string { return net.JoinHostPort(loopback, strconv.Itoa(p.number)) }

func (p port) release() { _ = p.socket.Close() }
