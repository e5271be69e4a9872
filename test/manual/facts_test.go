package manual_test

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

func TestReadmeQuotesOnlyMeasuredFigures(t *testing.T) {
	t.Parallel()
	figures := func(text string) []string {
		return regexp.MustCompile(`\d+(\.\d+)?`).FindAllString(strings.ReplaceAll(text, ",", ""), -1)
	}
	_, section, _ := strings.Cut(read(t, "README.md"), "\n## Beside client-go\n")
	section, _, _ = strings.Cut(section, "\n## ")
	quoted, measured := figures(section), figures(read(t, "docs/comparison.md"))
	if len(quoted) == 0 {
		t.Error("found no figure in the README")
	}
	for _, figure := range quoted {
		if !slices.Contains(measured, figure) {
			t.Errorf("the README has %s, which comparison.md does not have", figure)
		}
	}
}

var update = flag.Bool("update", false, "write docs/reference/flags.md")

const flagsIntroduction = "# Flags\n\nThis page is generated from `--help` by `go -C test test ./manual -run Flags -update`.\n"

// A flagLine is a line of --help: the names and the argument, then the meaning.
var flagLine = regexp.MustCompile(`(?m)^ +((?:-\w, )?(--[\w-]+)(?: \S+)?)  +(.+)$`)

func TestFlagsPageIsCurrent(t *testing.T) {
	t.Parallel()
	const name = "docs/reference/flags.md"
	all := helps(t)
	var page strings.Builder
	page.WriteString(flagsIntroduction)
	var global string
	for _, command := range slices.Sorted(maps.Keys(all)) {
		own, shared, isSubcommand := strings.Cut(all[command], "Global Flags:")
		_, own, _ = strings.Cut(own, "\nFlags:")
		flags := slices.DeleteFunc(flagLine.FindAllStringSubmatch(own, -1), func(f []string) bool { return f[2] == "--help" })
		if !isSubcommand || len(flags) == 0 {
			continue
		}
		global = shared
		fmt.Fprintf(&page, "\n## `%s`\n\n| Flag | Meaning |\n|---|---|\n", strings.Fields(command)[1])
		escape := strings.NewReplacer("|", `\|`, "$", `\$`).Replace
		for _, f := range flags {
			fmt.Fprintf(&page, "| `%s` | %s |\n", escape(f[1]), escape(f[3]))
		}
	}
	// Only the names, since most of their texts are client-go's, and change with its version.
	page.WriteString("\n## Every command\n\nThese set [the connection](../guides/install.md#kubeconfigs), as in kubectl, and [the log](../guides/follow.md#log):\n")
	var names []string
	for _, f := range flagLine.FindAllStringSubmatch(global, -1) {
		names = append(names, "`"+f[2]+"`")
	}
	page.WriteString("\n" + strings.Join(names, ",\n") + ".\n")
	if *update {
		testkit.Must(t, os.WriteFile(path.Join(root, name), []byte(page.String()), 0o644))
	}
	if diff := cmp.Diff(read(t, name), page.String()); diff != "" {
		t.Errorf("%s is old; run this test with -update (-page +help):\n%s", name, diff)
	}
}

func TestTheManualIsShort(t *testing.T) {
	t.Parallel()
	const limit = 22_000
	words := 0
	for _, p := range pages(t) {
		if strings.HasPrefix(p.path, "docs/") || strings.HasSuffix(p.path, "README.md") {
			words += len(strings.Fields(read(t, p.path)))
		}
	}
	if words == 0 || words >= limit {
		t.Errorf("the manual has %d words, and must have under %d: move a detail to the code that it explains", words, limit)
	}
}
