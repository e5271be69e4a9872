package leader

import (
	"context"
	"crypto/rand"
	"net/http"
	"os"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// A Lease is the lock in a cluster, under an identity that no other process has.
type Lease struct {
	resourcelock.LeaseLock
	client *api.Client
}

// NewLease does no I/O except to read the login's files. Its requests give
// up, and leave a dead connection, in time for another within renewDeadline.
func NewLease(login *api.Login, namespace, name string, renewDeadline time.Duration) (*Lease, error) {
	client, err := login.NewClient(renewDeadline)
	if err != nil {
		return nil, err
	}
	config := client.Config()
	config.QPS = -1
	leases, err := coordinationv1.NewForConfigAndClient(config, &http.Client{Transport: client, Timeout: renewDeadline / 2})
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

// Check returns why this replica could not take the Lease over, by doing so as a
// dry run. A standby otherwise only reads it. Check may be called during an election.
func (l *Lease) Check(ctx context.Context) error {
	leases := l.Client.Leases(l.LeaseMeta.Namespace)
	lease, err := leases.Get(ctx, l.LeaseMeta.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	lease.Spec.HolderIdentity = new(l.Identity())
	_, err = leases.Update(ctx, lease, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
	if apierrors.IsConflict(err) { // with a renewal; the server checks the permissions first
		return nil
	}
	return err
}
