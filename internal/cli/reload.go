package cli

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// retryLoadAfter is when a kubeconfig that could not be used is loaded again, though it
// has not changed. A file that it names may have.
const retryLoadAfter = 2 * time.Second

// cluster is how every command that runs for long gets its credentials. It also returns
// the default namespace.
func (c *connection) cluster(maxSilence time.Duration, log *slog.Logger) (*steadywatch.Cluster, string, error) {
	config, namespace, reload, err := c.loadAndFollow(log)
	if err != nil {
		return nil, "", err
	}
	cluster, err := steadywatch.NewCluster(config, steadywatch.ClusterOptions{MaxSilence: maxSilence, Reload: reload})
	return cluster, namespace, err
}

// loadAndFollow is load, with a function that loads the same context again.
func (c *connection) loadAndFollow(log *slog.Logger) (_ *rest.Config, namespace string, reload func() (*rest.Config, error), _ error) {
	loader, err := c.loader()
	if err != nil {
		return nil, "", nil, err
	}
	r := &reloader{files: loader.ConfigAccess().GetLoadingPrecedence(), log: log}
	r.files = slices.DeleteFunc(r.files, func(file string) bool { return file == "" })
	pipe := slices.ContainsFunc(r.files, func(file string) bool {
		info, err := os.Stat(file)
		return err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0 || file == "/dev/stdin"
	})
	if !pipe { // That can be read only once.
		r.sum, reload = r.checksum(), r.reload
	}
	if r.first, namespace, err = c.load(); err != nil {
		return nil, "", nil, err
	}
	// "kubectl config use-context" in another terminal must not affect this process.
	r.connection, r.config = *c, r.first
	r.connection.overrides.CurrentContext = c.loaded.context
	return r.first, namespace, reload, nil
}

// reloader loads the kubeconfig again when its files have changed, and logs the result.
// The flags still apply. New requests get the new token, client certificate, plugin and
// authority, and a stream that was refused tries again within a second.
type reloader struct {
	connection connection
	first      *rest.Config
	files      []string
	log        *slog.Logger

	sum      uint64 // of the files, before they were last loaded
	loadedAt time.Time
	config   *rest.Config
	err      error
}

func (r *reloader) reload() (*rest.Config, error) {
	sum := r.checksum()
	if sum == r.sum && (r.err == nil || time.Since(r.loadedAt) < retryLoadAfter) {
		return r.config, r.err
	}
	config, err := r.load()
	switch context := r.connection.loaded.context; {
	case err == nil:
		r.log.Info("kubeconfig has changed; using its credentials", "context", context)
	case r.err == nil || r.err.Error() != err.Error():
		r.log.Warn("kubeconfig has changed; keeping the old credentials", "context", context, "error", err)
	}
	r.sum, r.loadedAt, r.config, r.err = sum, time.Now(), config, err
	return config, err
}

func (r *reloader) load() (*rest.Config, error) {
	again := r.connection
	config, _, err := again.load()
	if err != nil {
		return nil, err
	}
	if was, now := r.connection.loaded, again.loaded; now != was {
		err = fmt.Errorf("its context %q has cluster %q and user %q, not %q and %q", now.context, now.cluster, now.user, was.cluster, was.user)
	}
	return config, cmp.Or(api.CheckReplacement(r.first, config), err)
}

// checksum reads the files, since a size and a time can stay the same.
func (r *reloader) checksum() uint64 {
	sum := xxhash.New()
	for _, file := range r.files {
		content, _ := os.ReadFile(file) // load reports a file that it cannot read.
		_, _ = sum.Write(content)       // It never fails.
	}
	return sum.Sum64()
}
