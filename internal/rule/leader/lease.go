package leader

import (
	"crypto/rand"
	"net/http"
	"os"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// A Lease is the lock in a cluster, under an identity that no other process has.
type Lease struct {
	resourcelock.LeaseLock
	client *api.Client
}

// NewLease does no I/O but to read the files that config names. Its requests give
// up, and leave a dead connection, in time for another within renewDeadline.
func NewLease(config *rest.Config, namespace, name string, renewDeadline time.Duration) (*Lease, error) {
	server, err := api.ServerURL(config)
	if err != nil {
		return nil, err
	}
	client, err := api.New(config, renewDeadline)
	if err != nil {
		return nil, err
	}
	leases, err := coordinationv1.NewForConfigAndClient(
		&rest.Config{Host: server.Scheme + "://" + server.Host, UserAgent: config.UserAgent, QPS: -1},
		&http.Client{Transport: forwarder{client}, Timeout: renewDeadline / 2},
	)
	if err != nil {
		client.Close()
		return nil, err
	}
	host, _ := os.Hostname() // It only helps people to find the Pod.
	return &Lease{client: client, LeaseLock: resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: namespace, Name: name},
		Client:     leases,
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + strings.ToLower(rand.Text()[:10])},
	}}, nil
}

// Close ends the connections.
func (l *Lease) Close() { l.client.Close() }

// forwarder adds the server's own path and the credentials.
type forwarder struct{ client *api.Client }

func (f forwarder) RoundTrip(req *http.Request) (*http.Response, error) { return f.client.Forward(req) }
