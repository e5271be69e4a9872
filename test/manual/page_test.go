package manual_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// A page is a Markdown file, parsed as GitHub does.
type page struct {
	path   string // from the root
	source []byte
	tree   ast.Node
}

func parsePage(path string, source []byte) page {
	parser := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser()
	return page{path, source, parser.Parse(text.NewReader(source))}
}

func pages(t *testing.T) (all []page) {
	t.Helper()
	for _, name := range files(t, ".md") {
		all = append(all, parsePage(name, []byte(read(t, name))))
	}
	return all
}

// files returns the repository's own files with an extension.
func files(t *testing.T, extension string) (names []string) {
	t.Helper()
	testkit.Must(t, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "bin", "dist", "testdata"}, entry.Name()):
			return fs.SkipDir
		case path.Ext(name) == extension:
			names = append(names, name)
		}
		return nil
	}))
	return names
}

// read takes a path from the top of the repository.
func read(t *testing.T, name string) string {
	t.Helper()
	return testkit.Read(t, path.Join(root, name))
}

// nodes yields top and all that is under it, in the order of the page.
func nodes(top ast.Node) iter.Seq[ast.Node] {
	return func(yield func(ast.Node) bool) {
		_ = ast.Walk(top, func(n ast.Node, entering bool) (ast.WalkStatus, error) { // The walker returns no error.
			if entering && !yield(n) {
				return ast.WalkStop, nil
			}
			return ast.WalkContinue, nil
		})
	}
}

// words returns the text under a node, on one line and without its markup.
func (p page) words(top ast.Node) string {
	var all strings.Builder
	for n := range nodes(top) {
		if n, ok := n.(*ast.Text); ok {
			all.Write(n.Value(p.source))
		}
	}
	return strings.ReplaceAll(all.String(), "\n", " ")
}

// place returns the file and line at which a node starts.
func (p page) place(n ast.Node) string {
	return fmt.Sprintf("%s:%d", p.path, 1+bytes.Count(p.source[:max(n.Pos(), 0)], []byte("\n")))
}
