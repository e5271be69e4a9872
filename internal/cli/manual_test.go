package cli

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steadywatch/steadywatch/internal/support/health"
)

const moduleRoot = "../.."

func manual(t *testing.T, page string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(moduleRoot, "docs", page))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestManualListsEveryLogMessage(t *testing.T) {
	documented := map[string]string{}
	for _, level := range []string{"warn", "info"} {
		_, section, _ := strings.Cut(manual(t, "reference/metrics-and-logs.md"), "\n### Level `"+level+"`\n")
		section, _, _ = strings.Cut(section, "\n#")
		for _, item := range regexp.MustCompile("(?m)^- `(.+?)`").FindAllStringSubmatch(section, -1) {
			documented[item[1]] = level
		}
	}
	logged := map[string]string{}
	err := filepath.WalkDir(moduleRoot, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case path == filepath.Join(moduleRoot, "test"), entry.IsDir() && path != moduleRoot && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case !strings.HasSuffix(path, ".go"), strings.HasSuffix(path, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			if call, ok := node.(*ast.CallExpr); ok {
				noteMessages(logged, call)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(logged, documented); diff != "" || len(logged) == 0 {
		t.Errorf("log messages and their levels (-code +docs/reference/metrics-and-logs.md):\n%s", diff)
	}
}

// noteMessages records the level of each Info or Warn message that call logs, or
// hands to something that will.
func noteMessages(levels map[string]string, call *ast.CallExpr) {
	note := func(level string, arg int) {
		if arg >= len(call.Args) {
			return
		}
		// What is not a literal is recorded as its source, which no manual has.
		source := types.ExprString(call.Args[arg])
		if literal, ok := call.Args[arg].(*ast.BasicLit); ok {
			source, _ = strconv.Unquote(literal.Value)
		}
		if !slices.Contains([]string{"t.failed", "t.recovered", "ctx"}, source) { // those of newRetryStatus, and JetStream's Info
			levels[source] = level
		}
	}
	name := types.ExprString(call.Fun)
	switch name[strings.LastIndex(name, ".")+1:] {
	case "Info":
		note("info", 0)
	case "Warn":
		note("warn", 0)
	case "InfoContext":
		note("info", 1)
	case "WarnContext":
		note("warn", 1)
	case "newRetryStatus":
		note("warn", 1)
		note("info", 2)
	}
	for i, arg := range call.Args {
		switch types.ExprString(arg) {
		case "slog.LevelInfo":
			note("info", i+1)
		case "slog.LevelWarn":
			note("warn", i+1)
		}
	}
}

func TestManualExplainsEveryStatusField(t *testing.T) {
	manual := manual(t, "reference/metrics-and-logs.md")
	for _, typ := range []reflect.Type{reflect.TypeFor[health.Report](), reflect.TypeFor[health.Stream]()} {
		for field := range typ.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if !regexp.MustCompile("(?m)^\\| [^|]*`" + name + "`").MatchString(manual) {
				t.Errorf("the manual has no row for %s", name)
			}
		}
	}
}
