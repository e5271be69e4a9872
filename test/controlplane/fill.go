package controlplane

import (
	"context"
	"fmt"
	"path"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

// StorePod writes a Pod to etcd as it is, which is many times as quick as creating it.
func (c *ControlPlane) StorePod(ctx context.Context, pod *corev1.Pod) error {
	value, err := runtime.Encode(protobuf.NewSerializer(nil, nil), pod)
	if err == nil {
		_, err = c.etcd.server.Server.Put(ctx, &etcdserverpb.PutRequest{Key: []byte(path.Join("/registry/pods", pod.Namespace, pod.Name)), Value: value})
	}
	if err != nil {
		return fmt.Errorf("write to etcd: %w", err)
	}
	return nil
}
