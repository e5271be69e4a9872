package manual_test

import (
	"fmt"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/yuin/goldmark/ast"
)

func TestLinksResolve(t *testing.T) {
	t.Parallel()
	all, anchors := pages(t), map[string]bool{}
	for _, p := range all {
		for _, anchor := range p.anchors() {
			anchors[p.path+"#"+anchor] = true
		}
	}
	linked := map[string]bool{"README.md": true}
	for _, p := range all {
		for n := range nodes(p.tree) {
			link, err := url.Parse(destination(n))
			if err != nil {
				t.Errorf("%s: %v", p.place(n), err)
				continue
			}
			if *link == (url.URL{}) || link.IsAbs() {
				continue
			}
			target := p.path
			if link.Path != "" {
				target = path.Join(path.Dir(p.path), link.Path)
			}
			if _, err := os.Stat(path.Join(root, target)); err != nil {
				t.Errorf("%s: %v", p.place(n), err)
			} else if link.Fragment != "" && !anchors[target+"#"+link.Fragment] {
				t.Errorf("%s: %s has no heading #%s", p.place(n), target, link.Fragment)
			}
			linked[target] = linked[target] || p.path == "README.md"
		}
	}
	for _, p := range all {
		if strings.HasPrefix(p.path, "docs/") && !linked[p.path] {
			t.Errorf("the README does not link %s", p.path)
		}
	}
}

func destination(n ast.Node) string {
	switch n := n.(type) {
	case *ast.Link:
		return string(n.Destination)
	case *ast.Image:
		return string(n.Destination)
	}
	return ""
}

// anchors makes IDs for the headings as GitHub does, which goldmark's own IDs do not.
func (p page) anchors() (all []string) {
	punctuation, seen := regexp.MustCompile(`[^\pL\pN_ -]`), map[string]int{}
	for n := range nodes(p.tree) {
		if n.Kind() != ast.KindHeading {
			continue
		}
		anchor := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(p.words(n)), ""), " ", "-")
		if seen[anchor]++; seen[anchor] > 1 {
			anchor = fmt.Sprint(anchor, "-", seen[anchor]-1)
		}
		all = append(all, anchor)
	}
	return all
}
