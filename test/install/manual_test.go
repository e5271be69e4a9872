package install

import (
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// The sections of the page whose commands the tests run.
const (
	withGo      = "With Go"
	fromArchive = "From an archive"
	asPlugin    = "As a kubectl plugin"
	withKrew    = "With krew"
	asLibrary   = "As a library"
	inBash      = "Shell completion"
)

// commands holds the indented lines under each heading.
var commands = sync.OnceValue(func() map[string]string {
	page, err := os.ReadFile("../../docs/guides/install.md")
	if err != nil {
		panic(err)
	}
	sections, heading := map[string]string{}, ""
	for line := range strings.Lines(string(page)) {
		if title, ok := strings.CutPrefix(line, "## "); ok {
			heading = strings.TrimSpace(title)
		} else if strings.HasPrefix(line, "    ") || strings.HasPrefix(line, "```") {
			sections[heading] += line
		}
	}
	return sections
})

// manual returns a section's commands, for this machine's platform.
func manual(heading string) string {
	return strings.NewReplacer("linux/amd64", runtime.GOOS+"/"+runtime.GOARCH, "linux_amd64", runtime.GOOS+"_"+runtime.GOARCH).Replace(commands()[heading])
}

func TestManualHasNoCommandThatIsNotRun(t *testing.T) {
	run := []string{withGo, fromArchive, asPlugin, withKrew, asLibrary, inBash}
	slices.Sort(run)
	if diff := cmp.Diff(run, slices.Sorted(maps.Keys(commands()))); diff != "" {
		t.Errorf("sections with commands (-run +docs/guides/install.md):\n%s", diff)
	}
}
