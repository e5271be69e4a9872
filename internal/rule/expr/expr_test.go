package expr

import (
	"encoding/json"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

func body(s string) *json.RawMessage { return new(json.RawMessage(s)) }

var pod = body(`{"metadata": {"namespace":"shop","name":"web","resourceVersion":"7","labels":{"e":"5","b":"2","a":"1","d":"4","c":"3"}},
	"spec": {"big":9007199254740993, "huge":18446744073709551615, "half":0.5, "round":1e3, "nothing":null, "password":"hunter2(", "args":["b","a"],
		"containers":[{"name":"app","image":"app:1"},{"name":"side"}]},
	"status": {"phase":"Succeeded","conditions":[{"reason":"none"},{"type":"Ready","status":"True"}]}}`)

func newLog() (*slog.Logger, *strings.Builder) {
	var text strings.Builder
	return slog.New(slog.NewTextHandler(&text, nil)), &text
}

func TestWhen(t *testing.T) {
	for source, want := range map[string]bool{
		`object.status.phase == "Succeeded"`:                                                        true,
		`object.status.phase == "Failed"`:                                                           false,
		`object.status.conditions.exists(c, c.type == "Ready" && c.status == "True")`:               true,
		`object.spec.big == 9007199254740993 && object.spec.big % 2 == 1`:                           true,
		`object.spec.big == 9007199254740992`:                                                       false,
		`object.spec.huge == 18446744073709551615u`:                                                 true,
		`object.spec.half < 1 && object.spec.round + 1 == 1001`:                                     true,
		`object.metadata.name.upperAscii() == "WEB"`:                                                true,
		`object.spec.containers.map(c, c.name).sort().join(",") == "app,side"`:                      true,
		`object.metadata.labels.all(k, v, int(v) > 0)`:                                              true,
		`object.spec.containers[1] == {"name": "side"} && "a" in object.metadata.labels`:            true,
		`object.spec.?replicas.orValue(1) == 1 && !has(object.spec.replicas)`:                       true,
		`object.spec.nothing == null && !has(object.spec.nothing.below)`:                            true,
		`!object.metadata.?annotations.?app.hasValue()`:                                             true,
		`object.spec.args.join(" ") == "b a" && object.spec.args.sort() == ["a", "b"]`:              true,
		`"a" in object.spec.args && object.spec.args + ["c"] == ["b", "a", "c"]`:                    true,
		`"%s".format([object.spec.args]) == '["b", "a"]' && [object.spec.args].flatten()[1] == "a"`: true,
		`object.spec.args.hasAll(["a"]) && object.spec.args.hasOnly(["a", "b", "c"])`:               true,
		`object.spec.args.hasAny(["a", "c"]) && object.spec.args.hasExactly(["a", "b"])`:            true,
		`object.spec.args.hasOnly(["a"]) || object.spec.args.hasAll(["a", "c"])`:                    false,
		`base64.decodeUrl("__8") == b"\xff\xff" && base64.encodeUrl(b"\xff\xff") == "__8="`:         true,
		`json.parse(' {"a": [1]} ').a[0].value() == 1 && json.parse("2").value() == 2`:              true,
		`json.encode({"b": object.spec.args, "a": 1}) == '{"a":1,"b":["b","a"]}'`:                   true,
		`object.spec.args.includes("a") && "a".includes("a") && !"ab".includes("a")`:                true,
		`type(object.spec.args) == list && type(1) == int && type(int) == type`:                     true,
		`"%.2f".format([object.spec.half]) == "0.50"`:                                               true,
		`[quantity("1.5Gi")].all(q, q.add(1).isGreaterThan(q) && q.sub(q) != q)`:                    true,
		`json.parse("{").hasValue()`:                                                                false,
		`"ab-ab".findAll("^a|b") == ["a", "b", "b"] && "a.".findAll("\\Q.") == ["."]`:               true,
		`object.gone == 1 || object.metadata.name == "web"`:                                         true,
	} {
		log, logged := newLog()
		if got := testkit.Value(When(Options{Log: log}, source))(pod); got != want || logged.Len() > 0 {
			t.Errorf("%s is %v, want %v and no log: %s", source, got, want, logged)
		}
	}
}

func TestMistakesFailAtStart(t *testing.T) {
	for source, want := range map[string]string{
		` `:                             "empty",
		`object.a = 1`:                  "\n | object.a = 1\n | .........^",
		"true &&\n objet.a":             "at 2:2: undeclared reference to 'objet' (did you mean 'object'?)\n |  objet.a\n | .^",
		`oldObject.a == 1`:              "undeclared reference to 'oldObject'",
		`size(object) == "1"`:           "at 1:14: found no matching overload",
		`size(object) + 1`:              "at 1:14: a condition must be a bool, and this is of type int\n",
		`object`:                        "must be a bool",
		`object.?a`:                     "must be a bool",
		`object.a.matches("(")`:         "at 1:18: invalid matches argument",
		`quantty(object.a).isInteger()`: "did you mean 'quantity'?",
		`object.a.find("(") == ""`:      "error parsing regexp",
		`duration("1x") > object.a`:     "invalid duration",
	} {
		if _, err := When(Options{}, source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", source, err, want)
		}
	}
}

func TestFailuresAreLoggedWithoutValues(t *testing.T) {
	for source, want := range map[string]string{
		`object.spec.password > 1`:                               "wrong type at 1:22",
		`object.gone || object.spec.password > 1`:                "wrong type at 1:37",
		`object.status.conditions.exists(c, c.type > 1)`:         "wrong type",
		`object.spec.password.all(x, true)`:                      "wrong type",
		`object.spec.password`:                                   "of type string, not bool",
		`int(object.spec.password) > 1`:                          "does not convert",
		`timestamp(object.spec.password) > timestamp(0)`:         "not a timestamp",
		`quantity(object.spec.password).isInteger()`:             "not a quantity",
		`lists.range(-1) == []`:                                  "cannot take the value",
		`url(object.spec.password).getHost() == ""`:              "not a URL",
		`ip(object.spec.password).isLoopback()`:                  "not an IP address",
		`cidr(object.spec.password).prefixLength() == 8`:         "not a CIDR",
		`semver(object.spec.password).major() == 1`:              "cannot take the value",
		`object.gone != object.spec.password + 1`:                "wrong type",
		`"a".matches(object.spec.password)`:                      "not a regular expression",
		`timestamp(0).getHours(object.spec.password) > 0`:        "cannot take the value",
		`object.spec.big / (object.spec.round - 1000) > 1`:       "division by zero",
		`lists.range(2000).all(a, lists.range(2000).size() > 0)`: "cost limit",
	} {
		log, logged := newLog()
		got := testkit.Value(When(Options{Log: log}, source))(pod)
		if text := logged.String(); got || !strings.Contains(text, want) || !strings.Contains(text, "object=shop/web") || strings.Contains(text, "hunter2") {
			t.Errorf("%s is %v, want false and %q in the log: %s", source, got, want, text)
		}
	}
}

func TestALongNameIsShortenedInTheLog(t *testing.T) {
	log, logged := newLog()
	testkit.Value(When(Options{Log: log}, `object.metadata.name > 1`))(body(`{"metadata":{"name":"` + strings.Repeat("n", 66_000) + `"}}`))
	if logged.Len() > 1000 || !strings.Contains(logged.String(), "nnn… (66000 bytes)") {
		t.Errorf("the log has %d bytes: %.1000s", logged.Len(), logged)
	}
}

// Each level that is decoded scans all that lies under it, and the cost limit
// does not see that work.
func TestNestedListsAreDecodedOnlyAsFarAsTheyAreRead(t *testing.T) {
	const depth = 5000
	object := body(`{"a":` + strings.Repeat("[", depth) + strings.Repeat("]", depth) + `}`)
	when := testkit.Value(When(Options{}, `size(object.a[0]) == 1`))
	var holds bool
	if n := testing.AllocsPerRun(1, func() { holds = when(object) }); !holds || n > depth/10 {
		t.Errorf("%v after %v allocations, want true after at most %d", holds, n, depth/10)
	}
}

func TestFailuresDoNotFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, logged := newLog()
		when := testkit.Value(When(Options{Log: log}, `object.spec.password > 1`))
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() { when(pod) })
		}
		wg.Wait()
		time.Sleep(failureInterval)
		when(pod)
		if text := logged.String(); strings.Count(text, "\n") != failureBurst+1 || !strings.HasSuffix(text, "unlogged=90\n") {
			t.Errorf("the log is:\n%s", text)
		}
	})
}

// Saved state holds hashes of these. See currentRules before changing one.
func TestOnChange(t *testing.T) {
	for source, want := range map[string]string{
		`object.metadata.labels`:                                                              `{"a":"1","b":"2","c":"3","d":"4","e":"5",}`,
		`object.metadata.labels.map(k, k).join("")`:                                           `"abcde"`,
		`object.metadata.labels.transformList(k, v, v)`:                                       `["1","2","3","4","5",]`,
		`{3: 0, "x": 0, 1: 0, true: 0}.map(k, k)`:                                             `[true,1,3,"x",]`,
		`[object.spec.big, object.spec.half, 2.0, 0.0/0.0]`:                                   `[9007199254740993,0.5,2,NaN,]`,
		`[b"a", timestamp(0), duration("1s"), type(1)]`:                                       `[bytes(61),1970-01-01T00:00:00Z,1000000000ns,type(int),]`,
		`[quantity("1Ki"), quantity("1024"), quantity("0.5"), quantity("1").add(1)]`:          `[quantity(1024),quantity(1024),quantity(500e-3),quantity(2),]`,
		`[url("https://a/b"), ip("::1"), cidr("10.0.0.0/8"), semver("1.2.3"), format.uuid()]`: `[kubernetes.URL(https://a/b),net.IP(::1),net.CIDR(10.0.0.0/8),kubernetes.Semver(1.2.3),format(uuid),]`,
		`[object.gone > 0, object.gone != 0, object.gone + 1]`:                                `[false,true,absent,]`,
		`object.spec.containers.transformMap(i, c, c.image)`:                                  `{0:"app:1",1:absent,}`,
		`object.spec.containers.map(c, c.image).join()`:                                       `absent`,
		`object.spec.nothing`:                                                                 `null`,
		`"absent"`:                                                                            `"absent"`,
		`object.gone`:                                                                         `absent`,
		`object.?gone`:                                                                        `absent`,
		`[object.gone, object.status.phase]`:                                                  `[absent,"Succeeded",]`,
		`[?object.?gone, ?object.status.?phase]`:                                              `["Succeeded",]`,
		`{"a": [object.gone], "b": object.status.phase}`:                                      `{"a":[absent,],"b":"Succeeded",}`,
		`object.spec.containers.map(c, c.image)`:                                              `["app:1",absent,]`,
		`object.spec.containers.filter(c, has(c.image))`:                                      `[{"image":"app:1","name":"app",},]`,
		`[object.spec.password + 1]`:                                                          `failed at 7`,
	} {
		log, logged := newLog()
		value := testkit.Value(onChangeText(Options{Log: log}, source))
		for range 20 {
			if got := value(pod); got != want || (logged.Len() > 0) != strings.HasPrefix(want, "failed") {
				t.Errorf("%s is %v, want %s; the log: %s", source, got, want, logged)
				break
			}
		}
	}
}

func TestFilter(t *testing.T) {
	events := []steadywatch.Event[json.RawMessage]{
		{Type: steadywatch.Added, Object: body(`{"n":1}`)},
		{Type: steadywatch.Modified, Object: body(`{"n":2}`), Old: body(`{"n":1}`)},
		{Type: steadywatch.Deleted, Object: body(`{"n":2}`), Old: body(`{"n":2}`)},
		{Type: steadywatch.Synced},
	}
	for source, want := range map[string]string{
		`type == "DELETED"`:                        "DS",
		`type(object.n) == int && type != "ADDED"`: "MDS",
		`object.n != oldObject.n`:                  "AMS",
		`object.gone != oldObject.gone`:            "S",
		`oldObject.gone["a"] == object.gone.a`:     "AMDS",
		`object.gone != oldObject.other`:           "AMDS",
		`oldObject == null`:                        "AS",
	} {
		log, logged := newLog()
		filter := testkit.Value(NewFilter(Options{Log: log}, source))
		var got []byte
		for _, e := range events {
			if filter.Match(&e) {
				got = append(got, e.Type[0])
			}
		}
		if string(got) != want || logged.Len() > 0 {
			t.Errorf("%s passes %s, want %s and no log: %s", source, got, want, logged)
		}
		if got := filter.NeedsObjects(); got != strings.Contains(source, "oldObject") {
			t.Errorf("%s: NeedsObjects is %v", source, got)
		}
	}
}

func TestSeveralExpressions(t *testing.T) {
	const yes, no = `object.metadata.name == "web"`, `object.metadata.name == "db"`
	if !testkit.Value(When(Options{}, yes, "true"))(pod) || testkit.Value(When(Options{}, yes, no))(pod) || testkit.Value(When(Options{}, no, yes))(pod) {
		t.Error("conditions must all be true")
	}
	if got := testkit.Value(onChangeText(Options{}, `object.gone`, `object.status.phase`))(pod); got != `absent,"Succeeded"` {
		t.Errorf("two values are %s", got)
	}
	if !testkit.Value(NewFilter(Options{}, yes, `oldObject == null`)).NeedsObjects() {
		t.Error("the second filter gets no oldObject")
	}
	if both := Version(yes, no); both == Version(yes) || both == Version(no) {
		t.Error("a second expression does not change the version")
	}
	log, logged := newLog()
	if testkit.Value(When(Options{Log: log}, yes, `object.spec.password > 1`))(pod); !strings.Contains(logged.String(), "at 1:22 in expression 2") {
		t.Errorf("the log is %s", logged)
	}
}
