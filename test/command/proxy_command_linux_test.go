package command_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/steadywatch/steadywatch/test/rig"
)

// attachTerminal makes a new terminal the proxy's own, and returns its keyboard.
func attachTerminal(t *testing.T, p *rig.Process) *os.File {
	t.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	rig.Must(t, err)
	rig.Must(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	rig.Must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	rig.Must(t, err)
	t.Cleanup(func() { _, _ = terminal.Close(), keyboard.Close() })
	p.Cmd.Stdin, p.Cmd.SysProcAttr.Setctty = terminal, true
	return keyboard
}

func TestCtrlCArrivesOnce(t *testing.T) {
	t.Parallel()
	p := script(t, `trap 'echo INT' INT; trap 'exit 7' TERM; test -t 0 && read line && echo "$line"`+idle)
	keyboard := attachTerminal(t, p)
	fmt.Fprintln(keyboard, "typed")
	says(p.Start(), "ready")

	// Two signals in quick succession would merge, so the proxy gets its own late.
	p.Signal(syscall.SIGSTOP)
	fmt.Fprint(keyboard, "\x03")
	says(p, "INT")
	checkOutput(t, p.Signal(syscall.SIGCONT).Signal(syscall.SIGTERM).Exits(7), "typed\nready\nINT\n")
}

// hardToEnd starts processes that are hard to end, and prints their numbers: one that
// ignores SIGTERM, an orphan in a session of its own, and one with no environment.
const hardToEnd = `a=$(trap '' TERM; sleep 100 >/dev/null & echo $!); b=$(setsid sleep 100 >/dev/null & echo $!); env -i setsid sleep 100 & echo "pids $$ $a $b $!"`

func checkGone(t *testing.T, pids string) {
	t.Helper()
	for pid := range strings.FieldsSeq(pids) {
		if alive(pid) {
			t.Errorf("of the processes %s, %s is still there", pids, pid)
		}
	}
}

func TestNoProcessIsLeftBehind(t *testing.T) {
	t.Parallel()
	for _, atTerminal := range []bool{false, true} {
		p := script(t, `trap '' HUP TERM; sleep 100 & a=$!; setsid sleep 100 & echo "pids $a $!"`, "--grace-period=200ms")
		if atTerminal {
			attachTerminal(t, p)
		}
		checkGone(t, says(p.Start().Exits(0), `pids (.+)\n`)[0])
	}
}

func TestCommandDiesWithTheProxy(t *testing.T) {
	t.Parallel()
	p := script(t, `echo "pid $$"; exec sleep 100`).Start()
	pid := says(p, `pid (\d+)\n`)[0]
	p.Signal(syscall.SIGKILL).Exits(rig.Killed)
	rig.Await(t, func() error {
		if alive(pid) {
			return fmt.Errorf("the command, %s, is still there", pid)
		}
		return nil
	})
}

func TestRestart(t *testing.T) {
	t.Parallel()
	const run = `pids (.+)\n(.+)\nready\n`
	g := newGateway(t)
	g.down.Store(true) // The time until the first watch must not run out.
	p := script(t, `trap 'echo asked' TERM; trap 'exit 7' USR1; `+hardToEnd+`; echo "$KUBECONFIG"`+idle,
		g.flag, "--restart", "--expect=cm", "--abandon-after=1s", "--grace-period=2s", "--listen=127.0.0.1:0").Start()
	pattern := run
	for range 2 {
		groups := says(p, pattern)
		pids, kubeconfig := groups[len(groups)-2], groups[len(groups)-1]
		g.down.Store(false)
		newClient(t, kubeconfig).touch(configMaps("default") + "?watch=1")
		pattern += `(?s:.*?)restarting the command(?s:.*?)asked\n(?s:.*?)` + run
		says(p, pattern)
		checkGone(t, pids)
		p.Answers("/livez", 200, "ok")
	}

	// One that has been told to go is not started again.
	groups := says(p, pattern)
	says(p.Signal(syscall.SIGTERM), pattern+"asked")
	newClient(t, groups[len(groups)-1]).touch(configMaps("default") + "?watch=1")
	p.Answers("/livez", 503, "configmaps")
	if n := strings.Count(p.Signal(syscall.SIGUSR1).Exits(7).Stderr.String(), "restarting the command"); n != 2 {
		t.Errorf("%d restarts, want 2", n)
	}
}

// alive does not count a zombie, which only waits for init.
func alive(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}
