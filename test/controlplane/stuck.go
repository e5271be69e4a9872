package controlplane

import (
	"sync"

	"google.golang.org/grpc"
)

// HoldEtcdWatches makes the apiserver's watch caches stuck until release: etcd answers
// reads and writes, but sends nothing on its watches. release may be called again.
func (c *ControlPlane) HoldEtcdWatches() (release func()) {
	c.etcd.held.Lock()
	return sync.OnceFunc(c.etcd.held.Unlock)
}

func (e *etcd) holdWatches() grpc.ServerOption {
	return grpc.ChainStreamInterceptor(func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		if info.FullMethod == "/etcdserverpb.Watch/Watch" {
			stream = heldStream{stream, &e.held}
		}
		return handle(server, stream)
	})
}

type heldStream struct {
	grpc.ServerStream
	held *sync.RWMutex
}

func (s heldStream) SendMsg(message any) error {
	s.held.RLock()
	defer s.held.RUnlock()
	return s.ServerStream.SendMsg(message)
}
