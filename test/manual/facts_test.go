package manual_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/yuin/goldmark/ast"
	tables "github.com/yuin/goldmark/extension/ast"
)

func TestReadmeQuotesOnlyMeasuredFigures(t *testing.T) {
	t.Parallel()
	figures := func(text string) []string {
		return regexp.MustCompile(`\d+(\.\d+)?`).FindAllString(strings.ReplaceAll(text, ",", ""), -1)
	}
	_, section, _ := strings.Cut(read(t, "README.md"), "\n## Beside client-go\n")
	section, _, _ = strings.Cut(section, "\n## ")
	quoted, measured := figures(section), figures(read(t, "docs/comparison.md")+read(t, "docs/clients.md"))
	if len(quoted) == 0 {
		t.Error("found no figure in the README")
	}
	for _, figure := range quoted {
		if !slices.Contains(measured, figure) {
			t.Errorf("the README has %s, which neither performance.md nor clients.md has", figure)
		}
	}
}

func TestTablesHaveTheCommandsFlags(t *testing.T) {
	t.Parallel()
	flag := regexp.MustCompile(`--[a-z][a-z-]*[a-z]\b`)
	var documented []string
	for _, p := range pages(t) {
		for n := range nodes(p.tree) {
			if table, ok := n.(*tables.Table); ok && p.words(table.FirstChild().FirstChild()) == "Flag" {
				for row := ast.Node(table.FirstChild()); row != nil; row = row.NextSibling() {
					documented = append(documented, flag.FindAllString(p.words(row.FirstChild()), -1)...)
				}
			}
		}
	}
	var offered []string
	for command, help := range helps(t) {
		offered = append(offered, flag.FindAllString(help, -1)...)
		own, _, _ := strings.Cut(help, "Global Flags:")
		for _, line := range regexp.MustCompile(`(?m)^  (-\w,|   ) --\S+`).FindAllString(own, -1) {
			if name := flag.FindString(line); command != "steadywatch" && name != "--help" && !slices.Contains(documented, name) {
				t.Errorf("no table of flags has %s, of %s", name, command)
			}
		}
	}
	for _, name := range documented {
		if !slices.Contains(offered, name) {
			t.Errorf("a table of flags has %s, which no command has", name)
		}
	}
}
