//go:build linux

package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sys/unix"
)

// timeout bounds every wait for another process.
const timeout = 5 * time.Minute

// process is a child that reads and writes JSON.
type process struct {
	cmd   *exec.Cmd
	in    io.WriteCloser
	lines *bufio.Reader
	out   *jsontext.Decoder // of lines
}

func start(env []string, name string, args ...string) (*process, error) {
	cmd := exec.Command(name, args...) //nolint:noctx // It dies with the driver.
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	lines := bufio.NewReaderSize(out, 1<<20)
	return &process{cmd, in, lines, jsontext.NewDecoder(lines, jsontext.AllowDuplicateNames(true))}, cmd.Start()
}

// call sends a question and reads the answer. Both are JSON of the child's choosing.
func (p *process) call(question, answer any) error {
	defer time.AfterFunc(timeout, p.kill).Stop()
	if err := json.MarshalWrite(p.in, question); err != nil {
		return err
	}
	return json.UnmarshalDecode(p.out, answer)
}

func (p *process) kill() { _ = p.cmd.Process.Kill() }

// stop gives the child a moment to end by itself, as one that writes a profile does.
func (p *process) stop(grace time.Duration) {
	_ = p.in.Close()
	defer time.AfterFunc(grace, p.kill).Stop()
	_ = p.cmd.Wait()
}

// cpuTime returns the user and system time of all of a process's threads.
func cpuTime(pid int) time.Duration {
	const schedulerClock = 2 // see clock_getcpuclockid(3)
	var t unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &t); err != nil {
		return 0 // It has died, which the next call reports.
	}
	return time.Duration(t.Nano())
}

// awaitIdle returns once a process has done nothing for longer than a commit may be put off.
func awaitIdle(pid int) {
	for last := -time.Second; cpuTime(pid)-last > time.Millisecond; time.Sleep(250 * time.Millisecond) {
		last = cpuTime(pid)
	}
}

// procField returns the rest of the first line of a file that has the prefix.
func procField(file, prefix string) string {
	text, _ := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			return strings.Trim(rest, " \t:\n")
		}
	}
	return ""
}

func peakResident(pid int) (megabytes float64, _ error) {
	var kibibytes float64
	_, err := fmt.Sscanf(procField(fmt.Sprintf("/proc/%d/status", pid), "VmHWM"), "%f kB", &kibibytes)
	return kibibytes * 1024 / 1e6, err
}
