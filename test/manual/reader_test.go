package manual_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A reader is a user of the manual who tries one sample, with a folder, namespaces and a kubeconfig of its own.
type reader struct {
	t    *testing.T
	with []sample
	dir  string
	env  []string

	// These replace the manual's. They are as long, so columns stay in place.
	shop, billing string

	replacements []string // pairs of the manual's text and ours
	compared     bool
}

var readers atomic.Int32

func newReader(t *testing.T, with []sample) *reader {
	t.Helper()
	n := readers.Add(1)
	r := &reader{t: t, with: with, dir: t.TempDir(), shop: fmt.Sprintf("s%03x", n), billing: fmt.Sprintf("b%06x", n)}
	r.env = []string{"PATH=" + binDir + ":" + os.Getenv("PATH")}
	cluster.CreateNamespace(t, metav1.ObjectMeta{Name: r.shop})
	r.replace("shop", r.shop)
	r.replace("billing", r.billing)
	r.replace("/run/", r.dir+"/run/")
	r.replace("/var/lib/", r.dir+"/lib/")
	r.connect(cluster.Config())
	return r
}

// replace adds to what localize does.
func (r *reader) replace(documented, ours string) {
	r.replacements = append(r.replacements, documented, ours)
}

// localize makes a sample fit beside others on this machine.
func (r *reader) localize(text string) string {
	return strings.NewReplacer(r.replacements...).Replace(text)
}

// Tests count upwards from a port that depends on the process, and stay below
// those that the kernel assigns by itself.
var ports atomic.Int32

// address returns a free address on loopback, which replaces the manual's.
func (r *reader) address(documented string) string {
	r.t.Helper()
	for {
		address := fmt.Sprint("127.0.0.1:", 20_000+os.Getpid()%100*100+int(ports.Add(1)))
		// A child forked meanwhile would keep the port for a moment.
		syscall.ForkLock.RLock()
		listener, err := new(net.ListenConfig).Listen(r.t.Context(), "tcp", address)
		if err == nil {
			err = listener.Close()
		}
		syscall.ForkLock.RUnlock()
		if !errors.Is(err, syscall.EADDRINUSE) {
			testkit.Must(r.t, err)
			r.replace(documented, address)
			return address
		}
	}
}

// connect gives later commands a kubeconfig whose namespace is the reader's.
func (r *reader) connect(cfg *rest.Config) {
	r.t.Helper()
	path := filepath.Join(r.t.TempDir(), "kubeconfig")
	testkit.Must(r.t, controlplane.WriteKubeconfig(path, cfg))
	kubeconfig, err := clientcmd.LoadFromFile(path)
	testkit.Must(r.t, err)
	kubeconfig.Contexts[kubeconfig.CurrentContext].Namespace = r.shop
	testkit.Must(r.t, clientcmd.WriteToFile(*kubeconfig, path))
	r.env = append(r.env, "KUBECONFIG="+path)
}

// throughFaults puts a fault proxy between later commands and the server.
func (r *reader) throughFaults() *rig.Proxy {
	r.t.Helper()
	proxy := rig.NewProxy(r.t, cluster.Config(), faults.Options{})
	r.connect(proxy.Config())
	return proxy
}

func (r *reader) write(name, content string) {
	r.t.Helper()
	// A child forked meanwhile would hold the file open, and make it "busy".
	syscall.ForkLock.RLock()
	err := os.WriteFile(filepath.Join(r.dir, name), []byte(content), 0o700)
	syscall.ForkLock.RUnlock()
	testkit.Must(r.t, err)
}

// save writes a script under the name in its second line.
func (r *reader) save(script sample) {
	r.t.Helper()
	r.write(strings.TrimPrefix(strings.Split(script.text, "\n")[1], "# "), script.text+"\n")
}

func (r *reader) shell(script string) *rig.Process {
	r.t.Helper()
	return rig.Command(r.t, "sh", "-c", r.localize(script)).Env(r.env...).In(r.dir).TerminateFirst()
}

// output runs a script to its end, which must be a success.
func (r *reader) output(script string) string {
	r.t.Helper()
	return strings.TrimSpace(r.shell(script).Output())
}

// start runs one command in the background, in place of its shell.
func (r *reader) start(command string) *rig.Process {
	r.t.Helper()
	return r.shell("exec " + command).Start()
}

// catchUp runs a follow until it has dealt with all that exists.
func (r *reader) catchUp(command string) string {
	r.t.Helper()
	return r.output("exec " + command + " --exit-on-sync")
}

// prints waits until the standard output matches a pattern, which is localized too.
func (r *reader) prints(p *rig.Process, pattern string) []string {
	r.t.Helper()
	return p.Await(p.Stdout, r.localize(pattern))
}

func stop(p *rig.Process) { p.Signal(syscall.SIGTERM).Exits(0) }

// What differs from run to run: dates, times, durations, versions and ports.
var varying = regexp.MustCompile(`\d{4}-\d\d-\d\d[ T]|\d\d:\d\d:\d\d(\.\d+)?|\b[\d.]+m?s\b|\b\d+\.\d +|resource version: \d+|127\.0\.0\.1:\d+`)

// shows waits until the output is what the manual shows, in which … is any text.
func (r *reader) shows(documented string, output func() string) {
	r.t.Helper()
	r.compared = true
	want := regexp.MustCompile(`^` + strings.ReplaceAll(regexp.QuoteMeta(maskVarying(r.localize(documented))), "…", ".*") + `$`)
	rig.Await(r.t, func() error {
		if got := output(); !want.MatchString(maskVarying(got)) {
			return fmt.Errorf("the manual shows:\n%s\nand the output is:\n%s", documented, got)
		}
		return nil
	})
}

func maskVarying(text string) string { return varying.ReplaceAllString(strings.TrimSpace(text), "#") }

// eventually waits until got returns want.
func eventually[T any](t *testing.T, want T, got func() T) {
	t.Helper()
	rig.Await(t, func() error {
		if diff := cmp.Diff(want, got()); diff != "" {
			return fmt.Errorf("(-want +got):\n%s", diff)
		}
		return nil
	})
}
