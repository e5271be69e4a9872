package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/support/health"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

const (
	sampleEvery = 500 * time.Millisecond
	alertAfter  = 3 * time.Second
)

// A subject plays a role, in one process after another. It does not use
// [rig.Process], which keeps every run's transcripts until the test ends.
type subject struct {
	role
	history
	orders  orders
	dir     string
	path    *faults.Proxy
	clients map[string]*client // of the proxy, by resource
	webhook *webhook           // of the present run, if it is parallel

	firing map[string]map[string]string // by resource, the alerts that the last round has left open

	cmd     *exec.Cmd
	process *controlplane.Process
	began   time.Time              // the present run
	address atomic.Pointer[string] // of its health and metrics, while it runs

	usage []usage // after each round
}

func newSubject(t *testing.T, r role, namespace string, silence time.Duration) *subject {
	t.Helper()
	s := &subject{role: r, dir: t.TempDir(), clients: map[string]*client{}, orders: orders{
		Program: r.program, Resources: r.resources, Namespace: namespace,
		Store: r.store, Keep: r.keep, When: r.when, Silence: silence, Audit: silence * 3 / 2,
	}}
	s.streams, s.reported = map[string]*stream{}, make(chan struct{})
	for _, resource := range r.resources {
		s.streams[resource] = new(stream)
	}
	var err error
	s.path, err = faults.Start(plane.Config(), faults.Options{HTTP1: r.http1, History: 1, Observe: s.addRequest})
	rig.Must(t, err)
	t.Cleanup(s.path.Close)
	rig.Must(t, s.path.WriteKubeconfig(filepath.Join(s.dir, "kubeconfig")))

	var helpers sync.WaitGroup
	t.Cleanup(func() {
		if helpers.Wait(); s.process != nil {
			s.process.Kill()
		}
		s.closeWebhook()
	})
	rig.Must(t, s.start(t.Context()))
	helpers.Go(func() {
		for rig.Sleep(t.Context(), sampleEvery) == nil {
			s.sample(t.Context())
		}
	})
	if r.program == proxyCommand {
		for _, resource := range r.resources {
			c, err := newClient(s, resource)
			rig.Must(t, err)
			s.clients[resource] = c
			helpers.Go(func() { c.run(t.Context()) })
		}
	}
	return s
}

func (s *subject) command(ctx context.Context) (*exec.Cmd, error) {
	o := s.orders
	program, env := binary, []string{"HOME=" + s.dir, "GOGC=" + strconv.Itoa(gcPercent), "GORACE=halt_on_error=1 atexit_sleep_ms=0"}
	args := []string{
		string(s.program), "--kubeconfig=kubeconfig", "--listen=127.0.0.1:0", "--log-format=json", "-v",
		"--max-silence=" + o.Silence.String(), "--audit-every=" + o.Audit.String(),
	}
	selection := []string{strings.Join(o.Resources, ","), "-n", o.Namespace, "-l", selector}
	switch s.program {
	case proxyCommand:
		args = append(args, "--dir=proxy")
	case mirrorCommand:
		args = slices.Concat(args, selection, []string{"--dir=files"})
	case followCommand:
		args = slices.Concat(args, selection, s.followFlags())
	default:
		encoded, err := json.Marshal(o)
		if err != nil {
			return nil, err
		}
		if program, err = os.Executable(); err != nil {
			return nil, err
		}
		args, env = nil, append(env, ordersVariable+"="+string(encoded))
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env = s.dir, env
	return cmd, nil
}

func (s *subject) followFlags() []string {
	flags := []string{"--keep-objects=" + strconv.FormatBool(s.keep)}
	if s.store {
		flags = append(flags, "--state=state")
	}
	if s.alerts {
		flags = append(flags, `--when=object.metadata.annotations.ready == "true"`, "--for="+alertAfter.String(), "--resolved")
	}
	if s.parallel {
		return append(flags, "--webhook="+s.webhook.URL, "--parallel=4", "--body="+webhookBody, "--secret-values=omit")
	}
	return append(flags, "-o=json")
}

// closeWebhook waits for the calls of a run that has ended.
func (s *subject) closeWebhook() {
	if s.webhook != nil {
		s.webhook.Close()
	}
}

var serving = regexp.MustCompile(`"serving health and metrics".*"address":"([^"]+)"`)

// start returns once the process serves, and so handles signals.
func (s *subject) start(ctx context.Context) (err error) {
	if s.parallel {
		s.webhook = newWebhook(s.addOutput)
	}
	if s.cmd, err = s.command(ctx); err != nil {
		return err
	}
	s.cmd.Stdout = &lines{each: s.addOutput}
	s.cmd.Stderr = &lines{each: func(text []byte) {
		s.locked(func() { s.log = append(s.log, string(text)) })
		if found := serving.FindSubmatch(text); found != nil {
			s.address.Store(new(string(found[1])))
		}
	}}
	s.began = time.Now()
	if s.process, err = controlplane.StartProcess(s.cmd); err != nil {
		return err
	}
	return rig.Poll(ctx, func() error {
		if s.address.Load() == nil {
			return errors.Join(fmt.Errorf("%s does not serve", s.name), s.ended())
		}
		return nil
	})
}

// ended says how the process has ended, if it has.
func (s *subject) ended() error {
	select {
	case <-s.process.Done():
		return fmt.Errorf("%s ended with %v", s.name, s.cmd.ProcessState)
	default:
		return nil
	}
}

// receive sends the signal and, if that ends the process, starts the next.
func (s *subject) receive(ctx context.Context, sig signal) error {
	if s.store { // The worst moment is between an event and its commit.
		select {
		case <-s.reported:
		case <-time.After(time.Second):
		}
	}
	if s.parallel && sig.Signal == syscall.SIGTERM {
		if err := s.webhook.stopFailing(ctx); err != nil {
			return err
		}
	}
	s.began = time.Now() // At SIGHUP the process stays, and calls Run again.
	if err := s.cmd.Process.Signal(sig.Signal); err != nil || sig.Signal == syscall.SIGHUP {
		return errors.Join(err, s.ended())
	}
	s.address.Store(nil)
	select {
	case <-s.process.Done():
	case <-time.After(rig.Timeout):
		return fmt.Errorf("%s does not end", s.name)
	}
	s.closeWebhook()
	switch status := s.cmd.ProcessState.ExitCode(); {
	case sig.Signal == syscall.SIGKILL && status == rig.Killed:
		if s.store {
			s.noteCrash()
		}
	case status != 0:
		return s.ended()
	}
	if err := rig.Sleep(ctx, sig.down); err != nil {
		return err
	}
	return s.start(ctx)
}

func (s *subject) get(ctx context.Context, route string) ([]byte, error) {
	address := s.address.Load()
	if address == nil {
		return nil, errors.New("it is not running")
	}
	ctx, cancel := context.WithTimeout(ctx, rig.Timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+*address+route, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept-Encoding", "identity") // A pooled compressor would come and go in the heap.
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

// sample reads the time first, so that a delay here does not count against the subject.
// A subject that never answers is never seen to be live.
func (s *subject) sample(ctx context.Context) {
	at := time.Now()
	var report health.Report
	if body, err := s.get(ctx, "/statusz"); err != nil || json.Unmarshal(body, &report) != nil {
		return
	}
	s.locked(func() {
		for _, status := range report.Streams {
			if s.program == proxyCommand && status.LastProof.IsZero() && time.Since(status.Since) < s.orders.Silence {
				continue // A client's new watch counts as live until it has failed.
			}
			if stream := s.streams[status.Resource]; stream != nil {
				stream.samples = append(stream.samples, check.Sample{At: at, Live: status.Live, LastProof: status.LastProof, Cause: status.Error})
			}
		}
	})
}
