package deploy_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/steadywatch/steadywatch/internal/support/localtls"
	"github.com/steadywatch/steadywatch/test/rig"
)

const (
	// serviceIP stands for the address of the Service "kubernetes". The fault proxy's certificate has it.
	serviceIP = "::1"

	healthAddress = "127.0.0.1:17080"

	// sandboxVariable makes the test program hold a sandbox open. It names the folder of the sockets.
	sandboxVariable = "STEADYWATCH_TEST_SANDBOX"
)

func init() {
	if dir := os.Getenv(sandboxVariable); dir != "" {
		if err := holdSandbox(dir); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
		os.Exit(1)
	}
}

// holdSandbox runs in the Pod's network, which has only loopback. Unix sockets
// connect it to the test: one leads out to the server, and one in to the probes' port.
func holdSandbox(dir string) error {
	ctx := context.Background()
	service, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(serviceIP, "443"))
	if err != nil {
		return err
	}
	health, err := new(net.ListenConfig).Listen(ctx, "unix", filepath.Join(dir, "health"))
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stdout, "ready")
	go relay(ctx, health, "tcp", healthAddress)
	relay(ctx, service, "unix", filepath.Join(dir, "server"))
	return nil
}

// relay passes each connection on to an address, until the listener is closed.
func relay(ctx context.Context, listener net.Listener, network, address string) {
	for {
		near, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer near.Close()
			far, err := new(net.Dialer).DialContext(ctx, network, address)
			if err != nil {
				return
			}
			go func() { _, _ = io.Copy(far, near); far.Close() }()
			_, _ = io.Copy(near, far)
		}()
	}
}

// A sandbox is the Linux namespaces of a Pod, made with the programs of util-linux.
type sandbox struct {
	*pod
	dir    string
	holder *rig.Process
}

// newSandbox makes the Pod's network, with its sysctls and hostAliases. The Service leads to the server at an address.
func (p *pod) newSandbox(server string) *sandbox {
	t := p.t
	t.Helper()
	dir, err := os.MkdirTemp("", "pod") // The path of a socket must be short.
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, os.RemoveAll(dir)) })
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", filepath.Join(dir, "server"))
	rig.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	go relay(t.Context(), listener, "tcp", server)

	hosts, inDNS := "127.0.0.1 localhost\n", localtls.ServiceNames()
	for _, alias := range p.Spec.HostAliases {
		hosts += alias.IP + " " + strings.Join(alias.Hostnames, " ") + "\n"
		inDNS = slices.DeleteFunc(inDNS, func(name string) bool { return slices.Contains(alias.Hostnames, name) })
	}
	for _, name := range inDNS {
		hosts += serviceIP + " " + name + "\n"
	}
	rig.Must(t, os.WriteFile(filepath.Join(dir, "hosts"), []byte(hosts), 0o644))

	script := []string{"ip link set lo up"}
	for _, sysctl := range p.Spec.SecurityContext.Sysctls {
		script = append(script, fmt.Sprintf("echo %s >/proc/sys/%s", sysctl.Value, strings.ReplaceAll(sysctl.Name, ".", "/")))
	}
	self, err := os.Executable()
	rig.Must(t, err)
	holder := rig.Command(t, "unshare", "--map-root-user", "--net", "sh", "-ec", strings.Join(append(script, `exec "$0"`), "\n"), self).
		Env(sandboxVariable+"="+dir, "PATH=/usr/sbin:/sbin:"+os.Getenv("PATH")).Start()
	holder.Await(holder.Stdout, "ready")
	return &sandbox{p, dir, holder}
}

// run starts a container's command with its variables and mounts, as the Pod's user and with no
// capability. It has this machine's files in place of an image.
func (s *sandbox) run(c corev1.Container) *rig.Process {
	s.t.Helper()
	script := new(strings.Builder)
	fmt.Fprintf(script, "mount --bind '%s/hosts' /etc/hosts\nmount -t tmpfs run /run\n", s.dir)
	for _, mount := range c.VolumeMounts {
		fmt.Fprintf(script, "mkdir -p %[2]s\nmount --bind '%[1]s' %[2]s\n", s.volumes[mount.Name], mount.MountPath)
		if mount.ReadOnly {
			fmt.Fprintf(script, "mount -o remount,bind,ro %s\n", mount.MountPath)
		}
	}
	user := s.Spec.SecurityContext
	fmt.Fprintf(script, `exec unshare --map-user=%d --map-group=%d "$@"`, *user.RunAsUser, *user.RunAsGroup)

	command := c.Command
	if command == nil {
		command = []string{binary} // the image's entrypoint
	}
	enter := []string{"--target", fmt.Sprint(s.holder.Pid()), "--user", "--net", "--preserve-credentials", "unshare", "--mount", "sh", "-ec", script.String(), c.Name}
	process := rig.Command(s.t, "nsenter", slices.Concat(enter, command, c.Args)...).
		Env("KUBERNETES_SERVICE_HOST="+serviceIP, "KUBERNETES_SERVICE_PORT=443").
		Env("USER=program", "PYTHONDONTWRITEBYTECODE=1") // as an image would
	for _, variable := range c.Env {
		process.Env(variable.Name + "=" + variable.Value)
	}
	return process.Start()
}

// start runs the containers in the kubelet's order, and returns the last.
func (s *sandbox) start() (last *rig.Process) {
	s.t.Helper()
	for _, c := range s.Spec.InitContainers {
		if process := s.run(c); c.RestartPolicy == nil {
			process.Exits(0)
		} else {
			s.steadywatch = process
			s.awaitProbe(c, c.StartupProbe, http.StatusOK)
		}
	}
	for _, c := range s.Spec.Containers {
		last = s.run(c)
	}
	return last
}

func (s *sandbox) awaitProbe(c corev1.Container, probe *corev1.Probe, want int) {
	s.t.Helper()
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(s.dir, "health"))
	}}}
	request, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, "http://"+healthAddress+s.route(c, probe), nil)
	rig.Must(s.t, err)
	rig.Await(s.t, func() error {
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if body, _ := io.ReadAll(response.Body); response.StatusCode != want {
			return fmt.Errorf("a probe of %s got %s, want %d: %s", c.Name, response.Status, want, body)
		}
		return nil
	})
}

func lookPath(t *testing.T, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	rig.Must(t, err)
	return path
}
