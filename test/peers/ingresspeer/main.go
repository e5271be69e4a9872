// Ingresspeer runs an unmodified Traefik or Prometheus on the Ingresses of rig.Ingresses, and prints
// what the program's own HTTP API says about them, as package peers describes.
//
//	ingresspeer traefik|prometheus PATH NAMESPACE
//
// Both listen only on loopback, and talk only to the server in KUBECONFIG.
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"syscall"
	"time"
)

func main() {
	if len(os.Args) != 4 || programs[os.Args[1]] == nil {
		log.Fatal("usage: ingresspeer traefik|prometheus PATH NAMESPACE")
	}
	os.Exit(run(programs[os.Args[1]], os.Args[2], os.Args[3]))
}

// A program returns its arguments, and the route that shows its Ingresses. Its files go in dir.
type program func(address, namespace, dir string) (args []string, route string)

var programs = map[string]program{"traefik": traefik, "prometheus": prometheus}

func traefik(address, namespace, _ string) (args []string, route string) {
	const provider = "--providers.kubernetesIngress."
	return []string{
		"--global.checkNewVersion=false", "--global.sendAnonymousUsage=false", "--api.insecure", "--ping",
		"--entryPoints.traefik.address=" + address, "--entryPoints.web.address=127.0.0.1:0",
		provider + "namespaces=" + namespace, provider + "allowEmptyServices", provider + "disableClusterScopeResources",
	}, "/api/http/routers"
}

// prometheus drops every target, so it scrapes none. Its API still shows them.
func prometheus(address, namespace, dir string) (args []string, route string) {
	config := filepath.Join(dir, "prometheus.yaml")
	must(os.WriteFile(config, fmt.Appendf(nil, `scrape_configs:
- job_name: ingresses
  kubernetes_sd_configs: [{role: ingress, kubeconfig_file: %q, namespaces: {names: [%q]}}]
  relabel_configs: [{action: drop}]
`, os.Getenv("KUBECONFIG"), namespace), 0o600))
	return []string{"--config.file", config, "--storage.tsdb.path", dir, "--web.listen-address", address}, "/api/v1/targets"
}

func run(p program, path, namespace string) (status int) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "ingresspeer")
	must(err)
	defer os.RemoveAll(dir)
	free, err := new(net.ListenConfig).Listen(ctx, "tcp", cmp.Or(os.Getenv("PROBE_ADDRESS"), "127.0.0.1:0"))
	must(err)
	must(free.Close())

	args, route := p(free.Addr().String(), namespace, dir)
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	must(cmd.Start())
	go report(ctx, "http://"+free.Addr().String()+route)
	_ = cmd.Wait() // The status tells.
	return cmd.ProcessState.ExitCode()
}

var host = regexp.MustCompile(`([\w-]+)\.write-(\d+)\.test`)

func report(ctx context.Context, url string) {
	var known map[string]string
	for range time.Tick(500 * time.Millisecond) {
		body, err := get(ctx, url)
		if err != nil {
			continue // The program has yet to listen.
		}
		writes := map[string]string{}
		for _, found := range host.FindAllStringSubmatch(body, -1) {
			writes[found[1]] = found[2]
		}
		for name := range known {
			if writes[name] == "" {
				fmt.Fprintln(os.Stdout, "DELETED", name)
			}
		}
		for name, write := range writes {
			if known[name] != write {
				fmt.Fprintln(os.Stdout, "MODIFIED", name, "-", write)
			}
		}
		known = writes
	}
}

func get(ctx context.Context, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	must(err)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
