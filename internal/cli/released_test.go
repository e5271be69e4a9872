package cli

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"

	"github.com/steadywatch/steadywatch/internal/drill"
	"github.com/steadywatch/steadywatch/internal/rule/leader"
	"github.com/steadywatch/steadywatch/internal/support/health"
)

// An API diff sees only Go. Scripts depend on these just as much, so a line of
// testdata/released.list is added with its feature, and never changed or removed.
func TestReleasedFlagsAndFieldsStay(t *testing.T) {
	root := newRoot()
	surface := flagsOf("flag", root.PersistentFlags())
	for _, name := range []string{"follow", "mirror", "proxy", "inject", "drill", "version"} {
		cmd, _, err := root.Find([]string{name})
		if err != nil {
			t.Fatal(err)
		}
		surface = append(surface, flagsOf("flag of "+name, cmd.LocalFlags())...)
	}
	surface = slices.Concat(surface,
		fieldsOf("field of /statusz ", reflect.TypeFor[health.Report]()),
		fieldsOf("field of /statusz .election", reflect.TypeFor[leader.Status]()),
		fieldsOf("field of drill ", reflect.TypeFor[drill.Report]()),
		fieldsOf("field of drill --list ", reflect.TypeFor[[]drill.Drill]()),
	)
	for _, d := range drill.All() {
		surface = append(surface, "drill "+d.Name)
	}
	slices.Sort(surface)

	released, err := os.ReadFile("testdata/released.list")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(strings.Split(strings.TrimSpace(string(released)), "\n"), surface); diff != "" {
		t.Errorf("a - line breaks users, and a + line belongs in testdata/released.list:\n%s", diff)
	}
}

func flagsOf(prefix string, flags *pflag.FlagSet) (lines []string) {
	flags.VisitAll(func(f *pflag.Flag) {
		lines = append(lines, fmt.Sprintf("%s --%s %s", prefix, f.Name, f.Value.Type()))
		if f.Shorthand != "" {
			lines = append(lines, fmt.Sprintf("%s -%s is --%s", prefix, f.Shorthand, f.Name))
		}
	})
	return lines
}

// fieldsOf returns the path and kind of each value in a type's JSON.
func fieldsOf(path string, typ reflect.Type) (lines []string) {
	switch kind := typ.Kind(); {
	case typ == reflect.TypeFor[time.Time]():
		return []string{path + " time"}
	case kind == reflect.Pointer:
		return fieldsOf(path, typ.Elem())
	case kind == reflect.Slice:
		return fieldsOf(path+"[]", typ.Elem())
	case kind != reflect.Struct:
		return []string{path + " " + kind.String()}
	}
	for field := range typ.Fields() {
		switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case field.Anonymous && name == "":
			lines = append(lines, fieldsOf(path, field.Type)...)
		case field.IsExported() && name != "-":
			lines = append(lines, fieldsOf(path+"."+name, field.Type)...)
		}
	}
	return lines
}
