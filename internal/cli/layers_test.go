package cli

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func TestImportsNeverPointUpTheManualsTable(t *testing.T) {
	const module = "github.com/steadywatch/steadywatch"
	_, table, _ := strings.Cut(manual(t, "architecture.md"), "\n## Packages\n")
	rows := map[string]int{}
	for i, row := range regexp.MustCompile("(?m)^\\| (`.+?`|the root) \\|").FindAllStringSubmatch(table, -1) {
		for name := range strings.SplitSeq(row[1], ", ") {
			rows[strings.TrimSuffix(module+"/"+strings.Trim(name, "`"), "/the root")] = i
		}
	}

	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"/cmd/steadywatch")
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	unseen := len(rows)
	for line := range strings.Lines(string(out)) {
		names := strings.Fields(line)
		if !strings.HasPrefix(names[0], module) || strings.HasPrefix(names[0], module+"/faults/internal/") {
			continue
		}
		row, listed := rows[names[0]]
		if !listed {
			t.Errorf("the table lacks %s", names[0])
			continue
		}
		unseen--
		for _, name := range names[1:] {
			if above, ours := rows[name]; ours && above < row {
				t.Errorf("%s imports %s, which is above it", names[0], name)
			}
		}
	}
	if unseen != 0 {
		t.Errorf("the table has %d packages that the command does not use", unseen)
	}
}
