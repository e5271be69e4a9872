package command_test

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

// onTerminal returns what "steadywatch follow" sends to a terminal.
func onTerminal(t *testing.T, line string) string {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	rig.Must(t, err)
	defer screen.Close()
	rig.Must(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	rig.Must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_WRONLY|unix.O_NOCTTY, 0)
	rig.Must(t, err)
	followInto(t, terminal, line).exitsQuietly(0)
	shown, _ := io.ReadAll(screen) // It ends with an error once the terminal is closed.
	return string(shown)
}

func TestOnlyAPipeGetsAnObjectsEscapeCodes(t *testing.T) {
	t.Parallel()
	const value = "\x1b]0;title\a\u009b2J"
	ns := cluster.Namespace(t)
	create(t, ns, "a", value)
	line := "cm --exit-on-sync -n " + ns + " -o "

	testkit.Equal(t, follow(t, line+"jsonpath={.data.key}").exitsQuietly(0).Stdout.String(), value)
	testkit.Equal(t, onTerminal(t, line+"jsonpath={.data.key}"), `\x1b]0;title\a\u009b2J`)
	if got := onTerminal(t, line+"json"); !strings.Contains(got, `"\u001b]0;title\u0007\u009b2J"`) {
		t.Errorf("json printed %q", got)
	}
}
