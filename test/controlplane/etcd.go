package controlplane

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"sync"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
)

// A single member never dials its peer address, but it must have one.
const (
	etcdName    = "default"
	etcdPeerURL = "http://" + loopback + ":0"
	etcdCluster = etcdName + "=" + etcdPeerURL
)

// etcd is a cluster of one, inside this process.
type etcd struct {
	dir            string
	progressNotify time.Duration
	requestBytes   uint

	port   port
	server *embed.Etcd  // nil while stopped
	held   sync.RWMutex // locked while its watches send nothing
}

func (e *etcd) url() string { return "http://" + e.port.address() }

func (e *etcd) start(ctx context.Context) (err error) {
	if e.port.socket == nil {
		if e.port, err = reservePort(); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(e.dir, 0o700); err != nil {
		return err
	}
	if e.server, err = embed.StartEtcd(e.config()); err != nil {
		e.server = nil
		return fmt.Errorf("start etcd: %w", err)
	}
	select {
	case <-e.server.Server.ReadyNotify():
		return nil
	case err := <-e.server.Err():
		return fmt.Errorf("start etcd: %w", err)
	case <-ctx.Done():
		return fmt.Errorf("start etcd: %w", context.Cause(ctx))
	}
}

func (e *etcd) config() *embed.Config {
	clients := []url.URL{{Scheme: "http", Host: e.port.address()}}
	peers := []url.URL{{Scheme: "http", Host: loopback + ":0"}}

	cfg := embed.NewConfig()
	cfg.Name, cfg.Dir, cfg.InitialCluster = etcdName, e.dir, etcdCluster
	cfg.ListenClientUrls, cfg.AdvertiseClientUrls = clients, clients
	cfg.ListenPeerUrls, cfg.AdvertisePeerUrls = peers, peers
	cfg.SocketOpts.ReusePort = true
	cfg.EnableGRPCGateway = false
	cfg.UnsafeNoFsync = true
	cfg.TickMs, cfg.ElectionMs = 20, 200 // the start waits for one election
	cfg.WatchProgressNotifyInterval = e.progressNotify
	cfg.MaxRequestBytes = cmp.Or(e.requestBytes, cfg.MaxRequestBytes)
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	cfg.GRPCAdditionalServerOptions = append(cfg.GRPCAdditionalServerOptions, e.holdWatches())
	return cfg
}

func (e *etcd) stop() {
	if e.server != nil {
		e.server.Close()
		e.server = nil
	}
}
