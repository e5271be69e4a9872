package nats

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Timeout is how long a server gets to answer one message.
const Timeout = 5 * time.Second

// ErrClosed is what a [Conn] returns once it has been closed.
var ErrClosed = errors.New("the connection to NATS was closed for good")

// Conn connects when it is first used, and again whenever it must. What is sent
// while it is down fails: there is no buffer that could publish it later.
type Conn struct {
	address Address
	options []natsgo.Option
	fence   func() error // see [Sink.Fence]

	mu          sync.Mutex
	js          jetstream.JetStream
	socket      net.Conn
	stopDialing context.CancelFunc // stops the client from ever dialing again
	closed      bool
}

// NewConn does not connect yet. The options are for credentials and TLS.
func NewConn(address Address, options ...natsgo.Option) *Conn {
	c := &Conn{address: address, fence: func() error { return nil }}
	c.options = slices.Concat([]natsgo.Option{
		address.login(), natsgo.Name("steadywatch"), natsgo.SkipHostLookup(), // The dialer's can be interrupted.
		natsgo.ReconnectBufSize(-1), natsgo.MaxReconnects(-1), natsgo.ReconnectWait(250 * time.Millisecond),
		natsgo.Timeout(Timeout), natsgo.PingInterval(Timeout), natsgo.FlusherTimeout(Timeout),
		// The default prints to standard error. explain reports these instead.
		natsgo.ErrorHandler(func(*natsgo.Conn, *natsgo.Subscription, error) {}),
	}, options)
	return c
}

// JetStream returns the client, and makes one attempt to connect if there is
// none. It is not for concurrent use, but ctx or [Conn.Close] may interrupt it.
func (c *Conn) JetStream(ctx context.Context) (jetstream.JetStream, error) {
	js, closed := c.current()
	if closed {
		return nil, ErrClosed
	}
	if js != nil && !js.Conn().IsClosed() { // nats.go gives up on a login that is refused twice.
		return js, nil
	}
	client, err := c.connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("connect: %w", err)
	}
	js, err = jetstream.New(client, jetstream.WithDefaultTimeout(Timeout), jetstream.WithPublishAsyncTimeout(Timeout))
	if err == nil {
		err = c.ifOpen(func() { c.js = js })
	}
	if err != nil {
		client.Close()
		return nil, err
	}
	return js, nil
}

// connect lets ctx end the attempt, in which nats.go would wait for each silent
// server, one after another. The connection outlives ctx.
func (c *Conn) connect(ctx context.Context) (*natsgo.Conn, error) {
	dialing, stopDialing := context.WithCancel(context.WithoutCancel(ctx))
	if err := c.ifOpen(func() { c.stopDialing = stopDialing }); err != nil {
		stopDialing()
		return nil, err
	}
	socketClosed := make(chan struct{})
	stop := context.AfterFunc(ctx, func() { c.closeSocket(); close(socketClosed) })
	dial := dialer(func(network, address string) (net.Conn, error) { return c.dial(dialing, network, address) })
	client, err := natsgo.Connect(c.address.String(), append(slices.Clip(c.options), natsgo.SetCustomDialer(dial))...)
	if stop() {
		return client, err
	}
	<-socketClosed
	if err == nil {
		client.Close()
	}
	return nil, context.Cause(ctx)
}

// explain names the servers in err, and what the connection knows of its cause.
func (c *Conn) explain(err error) error {
	js, closed := c.current()
	switch {
	case closed:
		err = ErrClosed
	case js == nil:
	case errors.Is(err, natsgo.ErrReconnectBufExceeded):
		err = errors.New("the connection is lost, and no server has taken a new one yet")
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, jetstream.ErrAsyncPublishTimeout):
		err = fmt.Errorf("no answer in %v: %w", Timeout, err)
		// A server refuses a subject apart from the message, which gets no answer.
		if last := js.Conn().LastError(); last != nil {
			err = fmt.Errorf("%w; the connection's last error: %w", err, last)
		}
	case errors.Is(err, natsgo.ErrNoResponders):
		err = fmt.Errorf("%w; is JetStream enabled?", err)
	}
	return fmt.Errorf("NATS at %s: %w", c.address, err)
}

// Close may be called at any time, and more than once. When it returns, nothing
// more is written, not even what nats.go had not flushed yet.
func (c *Conn) Close() error {
	c.mu.Lock()
	c.closed = true
	js := c.js
	c.mu.Unlock()
	c.closeSocket()
	if js != nil {
		js.Conn().Close()
	}
	return nil
}

// closeSocket closes the socket under nats.go, and stops that client from dialing another.
func (c *Conn) closeSocket() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopDialing != nil {
		c.stopDialing()
	}
	if tcp, ok := c.socket.(*net.TCPConn); ok {
		_, _ = tcp.SetLinger(0), tcp.Close() // The kernel, too, must drop what it has not sent.
	}
}

func (c *Conn) current() (_ jetstream.JetStream, closed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.js, c.closed
}

func (c *Conn) ifOpen(keep func()) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return ErrClosed
	}
	keep()
	return nil
}

type dialer func(network, address string) (net.Conn, error)

func (d dialer) Dial(network, address string) (net.Conn, error) { return d(network, address) }

// dial keeps the socket for closeSocket.
func (c *Conn) dial(ctx context.Context, network, address string) (net.Conn, error) {
	socket, err := (&net.Dialer{Timeout: Timeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := ctx.Err(); err != nil {
		socket.Close()
		return nil, err
	}
	c.socket = socket
	return &fencedConn{socket, c.fence}, nil
}

type fencedConn struct {
	net.Conn
	check func() error
}

func (c *fencedConn) Write(p []byte) (int, error) {
	if err := c.check(); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

const codeNotClustered jetstream.ErrorCode = 10074

// createReplicated gives the stream three replicas on a cluster.
func createReplicated(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig) (jetstream.Stream, error) {
	config.Replicas = 3
	stream, err := js.CreateStream(ctx, config)
	if hasCode(err, codeNotClustered) {
		config.Replicas = 1
		stream, err = js.CreateStream(ctx, config)
	}
	if err != nil {
		return nil, fmt.Errorf("create the stream %s: %w", config.Name, err)
	}
	return stream, nil
}

// errIDHeld is the answer {"seq":0,"duplicate":true}. A clustered server of 2.10
// notes a message's ID before it tries to store the message. If that fails, it
// still keeps the ID, until the duplicate window has passed.
var errIDHeld = errors.New("the server knows the message's ID, but has not stored the message")

// checkAck returns nil if ack says that the message is in that stream.
func checkAck(ack *jetstream.PubAck, stream string) error {
	switch {
	case ack.Stream != stream:
		return fmt.Errorf("the stream %s took the message, in place of %s", ack.Stream, stream)
	case ack.Sequence == 0:
		return errIDHeld
	}
	return nil
}

// The server's error codes that older versions of nats.go have no name for.
const (
	codeMessageExceedsMaximum     jetstream.ErrorCode = 10054
	codeWrongLastSequenceConstant jetstream.ErrorCode = 10164
)

// hasCode reports whether JetStream answered with one of codes.
func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	answer, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, answer.ErrorCode)
}

// CheckName accepts what is safe both as a stream's name and as a subject's token.
func CheckName(name string) error {
	const allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	if name == "" || len(name) > 200 || strings.Trim(name, allowed) != "" {
		return errors.New("must be 1 to 200 letters, digits, - and _")
	}
	return nil
}
