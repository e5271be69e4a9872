package expr

import (
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// large is an object of a few times size bytes.
func large(size int) *json.RawMessage {
	names, keys := make([]string, size/10), map[string]int{}
	for i := range names {
		names[i] = fmt.Sprint("n", len(names)-i)
		keys[names[i]] = i
	}
	return body(string(testkit.Value(json.Marshal(map[string]any{
		"metadata": map[string]string{"namespace": "shop", "name": "big", "resourceVersion": "7"},
		"s":        strings.Repeat("x", size),
		"names":    names,
		"keys":     keys,
		"deep":     json.RawMessage(strings.Repeat("[1,", 2000) + "1" + strings.Repeat("]", 2000)),
	}))))
}

func allocated(f func()) int64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int64(after.TotalAlloc - before.TotalAlloc)
}

// doubled binds v to first, doubles it 40 times with step, and then evaluates last.
func doubled(first, step, last string) string {
	return "cel.bind(v, " + first + ", " + strings.Repeat("cel.bind(v, "+step+", ", 40) + last + strings.Repeat(")", 41)
}

// Each of these would take gigabytes or minutes.
func TestExpensiveExpressionsAreRefused(t *testing.T) {
	object := large(100_000)
	for _, source := range []string{
		`object.s.replace("x", object.s)`,
		`object.s.replace("", object.s, 90000)`,
		`object.s.split("").join(object.s)`,
		`object.names.map(n, object.s).join()`,
		`"%s".format([object.names.map(n, object.s)])`,
		`object.s.substring(99000).replace("x", "%.999999e").format(lists.range(1000).map(n, 1.5))`,
		`json.encode(object.names.map(n, object.s))`,
		`object.names.map(n, object.s)`,
		`object.names.distinct()`,
		`sets.equivalent(object.names, object.names)`,
		`object.s.indexOf(object.s.substring(50000) + "y")`,
		`object.s.matches(object.s + "y")`,
		`object.s.matches("(x?){1000}y")`,
		`object.s.findAll("x*y|x")`,
		`"".matches(object.s.substring(99500).replace("x", "(x?){1000}"))`,
		`"".matches("(?i)" + object.s.substring(99000).replace("x", "[B-\\x{1e942}]"))`,
		`quantity("1e999999999").isGreaterThan(quantity("1"))`,
		`isQuantity("1e-999999999")`,
		`object.names.all(n, isQuantity(object.s.replace("x", "1")))`,
		doubled(`object.s`, `v + v`, `size(v)`),
		doubled(`object.names`, `v + v`, `"a" in v`),
		doubled(`object.s`, `[v, v]`, `v == v`),
		doubled(`object.s`, `[v, v]`, `size(google.protobuf.ListValue{values: v})`),
		doubled(`object.s`, `{1: v, 2: v}`, `[v].indexOf(v)`),
		doubled(`object.s`, `[v, v]`, `optional.of(v) == optional.of(v)`),
		doubled(`object.s`, `[v, v]`, `object.keys[dyn(v)]`),
	} {
		t.Run(fmt.Sprintf("%.60s", source), func(t *testing.T) {
			log, logged := newLog()
			value := testkit.Value(onChangeText(Options{Log: log}, source))
			if bytes := allocated(func() { value(object) }); bytes > 256<<20 || !strings.Contains(logged.String(), `object=shop/big error="the cost limit`) {
				t.Errorf("it allocates %d MB, and logs: %s", bytes>>20, logged)
			}
		})
	}
}

// A loop runs until its budget is spent, so these take a tenth of the iterations, with a
// tenth of the budget and of the memory.
func TestExpensiveLoopsAreStopped(t *testing.T) {
	object, env := large(100_000), testkit.Value(onChangeRole.environment())
	for _, loop := range []string{
		`map(n, object.s + n).size()`,
		`map(n, object.s.split("")).size()`,
		`map(n, object.names).flatten().size()`,
		`map(n, object.deep.flatten(2000)).size()`,
		`map(n, lists.range(1000000)).size()`,
		`map(a, object.names.map(b, {a: b})).size()`,
		`all(a, object.names.all(b, true))`,
		`all(n, object.keys.exists(k, true))`,
		`all(n, object.keys == object.keys)`,
		`all(n, n in object.names)`,
		`all(n, object.keys[object.s] != 1)`,
		`transformMap(i, n, [1].transformMapEntry(j, m, object.keys))`,
	} {
		p := testkit.Value(compile(env, "object.names.slice(0, 1000)."+loop, onChangeRole))
		in := &input{object: lazyNode(object), budget: budget{left: newBudget(len(*object)).left / 10}}
		var err error
		if bytes := allocated(func() { _, _, err = p.runnable.Eval(in) }); bytes > 256<<20/10 || !errors.Is(err, errCostLimit) {
			t.Errorf("%s allocates %d MB, and ends with %v", loop, bytes>>20, err)
		}
	}
}

func TestLargeObjectsEvaluate(t *testing.T) {
	t.Parallel()
	object := large(500_000) // near the 1.5 MB that etcd takes
	for _, source := range []string{
		`object.s.contains("xx") && !object.s.upperAscii().endsWith("x") && object.s.indexOf("a longer phrase") < 0`,
		`object.s.matches("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$") && object.s.findAll("x{100}", 10).size() == 10`,
		`object.s.replace("x", "yy").split("").size() == 1000000`,
		`base64.decode(base64.encode(bytes(object.s))) == bytes(object.s)`,
		`object.names.all(i, n, n in object.keys && i < size(object.names) && !object.s.startsWith(n))`,
		`object.names.all(n, n.matches("^" + "n[0-9]+$"))`,
		`object.names.map(n, n + "!").filter(n, n != "").sort().join(",").findAll("[0-9]+").size() == 50000`,
		`object.keys.exists(k, v, k == "n9") && object == object`,
		`sets.contains(object.names, ["n1", "n2"]) && json.encode(object.names) != ""`,
	} {
		log, logged := newLog()
		if !testkit.Value(When(Options{Log: log}, source))(object) {
			t.Errorf("%s is false: %s", source, logged)
		}
	}
	if got := testkit.Value(onChangeText(Options{}, "object"))(object); len(got) < len(*object) {
		t.Errorf("the whole object is %.80s", got)
	}
}

func TestARepetitionCostsItsCount(t *testing.T) {
	t.Parallel()
	log, logged := newLog()
	if !testkit.Value(When(Options{Log: log}, `object.s.matches("[a-z0-9]{100}")`))(body(`{"s":"` + strings.Repeat("x", 1<<20) + `"}`)) {
		t.Errorf("a search of a full ConfigMap is false: %s", logged)
	}
}
