package leader

import (
	"context"
	"crypto/rand"
	"net/http"
	"os"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// A Lease is the [Lock] in a cluster, under an identity that no other process has.
type Lease struct {
	namespace, name, identity string

	client *api.Client
	rest   *rest.RESTClient
	last   *coordinationv1.Lease // as the election last read or wrote it
}

// NewLease does no I/O except to read the login's files. Its requests give
// up, and leave a dead connection, in time for another within renewDeadline.
func NewLease(login *api.Login, namespace, name string, renewDeadline time.Duration) (*Lease, error) {
	scheme := runtime.NewScheme()
	if err := coordinationv1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	client, err := login.NewClient(renewDeadline)
	if err != nil {
		return nil, err
	}
	config := client.Config()
	config.QPS, config.APIPath, config.GroupVersion = -1, "/apis", &coordinationv1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	restClient, err := rest.RESTClientForConfigAndClient(config, &http.Client{Transport: client, Timeout: renewDeadline / 2})
	if err != nil {
		client.Close()
		return nil, err
	}
	host, _ := os.Hostname() // It only helps people to find the Pod.
	return &Lease{namespace: namespace, name: name, identity: host + "_" + strings.ToLower(rand.Text()[:10]), client: client, rest: restClient}, nil
}

// Close ends the connections.
func (l *Lease) Close() { l.client.Close() }

// Identity implements [Lock].
func (l *Lease) Identity() string { return l.identity }

// Describe implements [Lock].
func (l *Lease) Describe() string { return l.namespace + "/" + l.name }

// Get implements [Lock].
func (l *Lease) Get(ctx context.Context) (Record, error) {
	if err := l.keep(ctx, l.rest.Get().Name(l.name)); err != nil {
		return Record{}, err
	}
	spec := &l.last.Spec
	return Record{
		HolderIdentity: ptr.Deref(spec.HolderIdentity, ""),
		LeaseDuration:  time.Duration(ptr.Deref(spec.LeaseDurationSeconds, 0)) * time.Second,
		AcquireTime:    ptr.Deref(spec.AcquireTime, metav1.MicroTime{}).Time,
		RenewTime:      ptr.Deref(spec.RenewTime, metav1.MicroTime{}).Time,
		Transitions:    ptr.Deref(spec.LeaseTransitions, 0),
	}, nil
}

// Create implements [Lock].
func (l *Lease) Create(ctx context.Context, r Record) error {
	return l.keep(ctx, l.rest.Post().Body(r.lease(metav1.ObjectMeta{Namespace: l.namespace, Name: l.name})))
}

// Update implements [Lock]. A call of Get or Create must have succeeded.
func (l *Lease) Update(ctx context.Context, r Record) error {
	return l.keep(ctx, l.rest.Put().Name(l.name).Body(r.lease(l.last.ObjectMeta)))
}

func (r Record) lease(meta metav1.ObjectMeta) *coordinationv1.Lease {
	return &coordinationv1.Lease{ObjectMeta: meta, Spec: coordinationv1.LeaseSpec{
		HolderIdentity: &r.HolderIdentity, LeaseDurationSeconds: new(int32(r.LeaseDuration / time.Second)), LeaseTransitions: &r.Transitions,
		AcquireTime: &metav1.MicroTime{Time: r.AcquireTime}, RenewTime: &metav1.MicroTime{Time: r.RenewTime},
	}}
}

// keep makes a request, and keeps its answer for the next Update.
func (l *Lease) keep(ctx context.Context, request *rest.Request) error {
	lease, err := l.do(ctx, request)
	if err == nil {
		l.last = lease
	}
	return err
}

func (l *Lease) do(ctx context.Context, request *rest.Request) (*coordinationv1.Lease, error) {
	lease := new(coordinationv1.Lease)
	return lease, request.Namespace(l.namespace).Resource("leases").Do(ctx).Into(lease)
}

// Check returns why this replica could not take the Lease over, by doing so as a
// dry run. A standby otherwise only reads it. Check may be called during an election.
func (l *Lease) Check(ctx context.Context) error {
	lease, err := l.do(ctx, l.rest.Get().Name(l.name))
	if err != nil {
		return err
	}
	lease.Spec.HolderIdentity = &l.identity
	_, err = l.do(ctx, l.rest.Put().Name(l.name).Param("dryRun", metav1.DryRunAll).Body(lease))
	if apierrors.IsConflict(err) { // with a renewal; the server checks the permissions first
		return nil
	}
	return err
}
