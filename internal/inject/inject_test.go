package inject

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/steadywatch/steadywatch/internal/inject/document"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

func defaults() Options {
	return Options{Image: "steadywatch", HostAliases: true, MemoryLimit: 448 << 20, Logger: slog.New(slog.DiscardHandler)}
}

func expecting(o *Options) { o.Expect = []string{"pods"} }

// run injects, checks that a second run changes no byte, and returns the output and the log.
func run(t *testing.T, input string, changes ...func(*Options)) (output, log string) {
	t.Helper()
	opts, logged := defaults(), new(strings.Builder)
	for _, change := range changes {
		change(&opts)
	}
	quiet := opts
	opts.Logger = slog.New(slog.NewTextHandler(logged, nil))
	output, err := Manifests([]byte(input), opts)
	testkit.Must(t, err)
	again, err := Manifests([]byte(output), quiet)
	testkit.Must(t, err)
	if diff := cmp.Diff(output, again); diff != "" {
		t.Errorf("a second run changed the output:\n%s", diff)
	}
	return output, logged.String()
}

// valueOf reads the first document as kubectl does.
func valueOf(t *testing.T, text string) (value object) {
	t.Helper()
	testkit.Must(t, yaml.NewYAMLOrJSONDecoder(strings.NewReader(text), 4096).Decode(&value))
	return value
}

const template = "{spec: {containers: [{name: app}]}}"

func TestEveryKindOfWorkloadGetsTheSidecar(t *testing.T) {
	inSpec := "spec: {template: " + template + "}"
	for _, fields := range []string{
		"apiVersion: v1, kind: Pod, spec: {containers: [{name: app}]}",
		"apiVersion: v1, kind: PodTemplate, template: " + template,
		"apiVersion: v1, kind: ReplicationController, " + inSpec,
		"apiVersion: apps/v1, kind: ReplicaSet, " + inSpec,
		"apiVersion: apps/v1, kind: Deployment, " + inSpec,
		"apiVersion: apps/v1, kind: StatefulSet, " + inSpec,
		"apiVersion: apps/v1, kind: DaemonSet, " + inSpec,
		"apiVersion: batch/v1, kind: Job, " + inSpec,
		"apiVersion: batch/v1, kind: CronJob, spec: {jobTemplate: {" + inSpec + "}}",
		"apiVersion: apps/v1, kind: DeploymentList, items: [{" + inSpec + "}]",
		"apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Secret}, {apiVersion: v1, kind: List, items: [{apiVersion: batch/v1, kind: Job, " + inSpec + "}]}]",
	} {
		output, _ := run(t, "{"+fields+"}")
		if strings.Count(output, "--in-cluster") != 1 || strings.Contains(output, "--max-silence=90s") != strings.Contains(fields, "DaemonSet") {
			t.Errorf("{%s} became %s", fields, output)
		}
	}
}

func TestOtherDocumentsStayByteForByte(t *testing.T) {
	others := "\ufeff# only a comment\n---\n--- # empty\napiVersion:   apps.kruise.io/v1\nkind: StatefulSet\nspec: {template: " + template + "}\n\n\n" +
		"...\n---\r\n{apiVersion: example.com/v1, kind: PodList, items: [" + template + "]}\r\n" +
		"---\napiVersion: v1\nkind: ConfigMap\ndata:\n     pod: |\n       ---\n       apiVersion: v1\n       kind: Pod\n---\n{\"a\":1} {\"b\":\t2}\n---\n"
	output, log := run(t, others)
	if output != others || !strings.Contains(log, "unknown kind") {
		t.Errorf("got %q and the log %q", output, log)
	}
	pod := "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - name: app\n"
	alone, _ := run(t, pod)
	if output, _ = run(t, others+pod+"---\n"+others); output != others+alone+"---\n"+others {
		t.Errorf("beside a Pod they became:\n%s", output)
	}
}

func TestAnUnknownKindGetsTheSidecarOnlyByName(t *testing.T) {
	const rollout = "{apiVersion: argoproj.io/v1alpha1, kind: Rollout, metadata: {name: a}, spec: {template: " + template + "}}"
	output, log := run(t, rollout, func(o *Options) { o.Skip = []string{"rolout/a"} })
	if output != rollout || !strings.Contains(log, "unknown kind") || !strings.Contains(log, `no workload" name=rolout/a`) {
		t.Errorf("got %s and the log %s", output, log)
	}
	if output, _ = run(t, rollout, func(o *Options) { o.Only = []string{"rollout/a"} }); !strings.Contains(output, "--in-cluster") {
		t.Errorf("got %s", output)
	}
}

func TestAFlagStaysText(t *testing.T) {
	for _, image := range []string{"yes", "N", "~", "null", "<<", "=", "1_000", "0o7", "1e3", "1:30", "2001-01-01", "a: b", "#a", "a\nb", " a", "a, b]", "*a", "a\u2028b"} {
		for _, input := range []string{podWith(oneContainer), spellings["a key twice"], noMarks.Replace(spellings["JSON"])} {
			pod, _ := injected(t, input, func(o *Options) { o.Image = image })
			testkit.Equal(t, pod.InitContainers[0].Image, image)
		}
	}
}

// spellings are Pods as people write them. Of each, every byte but those between « and » must stay.
var spellings = map[string]string{
	"comments and blank lines": `# head
apiVersion: v1   # why
kind: 'Pod'

spec:

    # before
    initContainers:   # beside
        # the first
        -   name: "init"

    containers:
        -
            name: app
            env:   # none yet
            volumeMounts:
                - {name: a, mountPath: /a}  # é, 世界
            # after

    # foot
`,
	"values that YAML's versions read differently": `apiVersion: v1
kind: Pod
metadata: {annotations: {on: yes, date: 2001-01-01, time: 1:30, big: 1e3}}
spec:
  enableServiceLinks: no
  volumes:
  - name: a
    secret:
      defaultMode: 0644
  containers:
  - name: app
    tty: yes
`,
	"empty values": `apiVersion: v1
kind: Pod
spec:
  securityContext: «{}»
  initContainers: «[]» # none
  volumes: «~»
  hostAliases:
  containers:
  - name: app
    livenessProbe: «null»
    volumeMounts: «!!null»
    env:`,
	"scalars of several lines": `apiVersion: v1
kind: Pod
spec:
  containers:
  - name: kept
    args:
    - |+
      # no comment
        - no item


  - name: folded
    workingDir: >-  # one
      one
      two

  - name: empty
    workingDir: |+

  - name: plain
    workingDir: one
      two # three
  - name: quoted
    workingDir: "one \" #
      two"
  - name: single
    workingDir: 'it''s
      # here'
  - name: last
    workingDir: |2
        end`,
	"flow": `{apiVersion: v1, kind: Pod, spec: {
  volumes: [ {name: a}, ],  # a ] here
  containers: [
    {name: é, env: [name: A], volumeMounts: «[ ]»},
    {name: b, env: , args: ["]", '}']},
  ],
}}
`,
	"anchors": `apiVersion: v1
kind: Pod
metadata:
  annotations: {first: &none «[]», second: «*none»}
spec:
  initContainers:
  - &base !!map
    name: init
    env: &env
      - {name: A, value: "yes"}
      - {name: B, value: "one\ntwo"}
  containers:
  - <<: *base
    name: app
  - name: other
    env: *env
    volumeMounts: «*none»
`,
	"an anchor that another field uses": `apiVersion: v1
kind: Pod
x-shared: &shared
  name: app
  env: &env [{name: MODE, value: "0644"}]
spec:
  containers:
  - «*shared»
  - {name: b, env: «*env»}
  initContainers:
  - <<: [*shared]
    name: init
  volumes: &volumes
  - name: a
x-volumes: «*volumes»
`,
	"comments at empty values": `apiVersion: v1
kind: Pod
spec:
  volumes: [
    # ¿inside?
    ]
  containers:
  - name: app
    env:
      # ¡before!
      «null»
`,
	"a key twice": "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - name: app\n    env: []\n    env:\n    - name: A\n",
	"JSON":        `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"\ud83d\ude00\/"},"spec":{"activeDeadlineSeconds":9007199254740993,"containers":[{"name":"app","env":«null»}]}}`,
	"JSON with tabs": "{\n\t\"apiVersion\": \"v1\",\n\t\"kind\": \"Pod\",\n\t\"spec\": {\n\t\t\"volumes\": «[]»,\n" +
		"\t\t\"containers\": [\n\t\t\t{\n\t\t\t\t\"name\": \"app\"\n\t\t\t}\n\t\t]\n\t}\n}\n",
}

var noMarks = strings.NewReplacer("«", "", "»", "")

func TestEverySpellingKeepsItsTextAndItsMeaning(t *testing.T) {
	for name, marked := range spellings {
		for _, lineBreak := range []string{"\n", "\r\n"} {
			t.Run(fmt.Sprintf("%s %q", name, lineBreak), func(t *testing.T) {
				marked := strings.ReplaceAll(marked, "\n", lineBreak)
				input := noMarks.Replace(marked)
				output, _ := run(t, input, expecting)

				// The same value, with no anchor or style, is the reference.
				plain, err := json.Marshal(valueOf(t, input))
				testkit.Must(t, err)
				want, _ := run(t, string(plain), expecting)
				if got, want := valueOf(t, output), valueOf(t, want); !document.Equal(got, want) {
					t.Errorf("the meaning differs:\n%s\n%s", cmp.Diff(want, got), output)
				}
				if json.Valid([]byte(input)) != json.Valid([]byte(output)) {
					t.Errorf("the format differs:\n%s", output)
				}
				if strings.Contains(input, "\r\n") && strings.Count(output, "\n") != strings.Count(output, "\r\n") {
					t.Errorf("the line breaks are mixed: %q", output)
				}
				rest := output
				for part := range strings.SplitSeq(marked, "»") {
					kept, _, _ := strings.Cut(part, "«")
					for _, r := range strings.TrimRight(kept, " ") {
						var found bool
						if _, rest, found = strings.Cut(rest, string(r)); !found {
							t.Fatalf("some of %q is lost:\n%s", kept, output)
						}
					}
				}

				// Other options give what they would have given at first.
				other := func(o *Options) { o.Image, o.HostAliases, o.Flags = "other", false, []string{"--max-memory=1Gi"} }
				updated, _ := run(t, output, other)
				direct, _ := run(t, input, other)
				if got, want := valueOf(t, updated), valueOf(t, direct); !document.Equal(got, want) && name != "empty values" {
					t.Errorf("after an update:\n%s", cmp.Diff(want, got))
				}
			})
		}
	}
}

func TestAddedLinesHaveTheDocumentsIndentation(t *testing.T) {
	for input, want := range map[string]string{
		spellings["comments and blank lines"]: `
            env:   # none yet
                - name: KUBERNETES_SERVICE_HOST
                  value: 127.0.0.1
                - name: KUBERNETES_SERVICE_PORT
                  value: "17443"
                - name: KUBERNETES_SERVICE_PORT_HTTPS
                  value: "17443"
            volumeMounts:
                - {name: a, mountPath: /a}  # é, 世界
                - name: steadywatch-account
`,
		spellings["empty values"]:   "\n  initContainers: # none\n  - name: steadywatch\n    image: steadywatch\n",
		spellings["JSON with tabs"]: "\n\t\t\t\t\"name\": \"app\",\n\t\t\t\t\"env\": [\n\t\t\t\t\t{\n\t\t\t\t\t\t\"name\": ",
	} {
		if output, _ := run(t, noMarks.Replace(input)); !strings.Contains(output, want) {
			t.Errorf("want%s\nin\n%s", want, output)
		}
	}
}

func TestTheAnnotationTakesOutAllThatWasAdded(t *testing.T) {
	const input = `apiVersion: v1
kind: Pod
metadata:
  annotations:
    steadywatch/inject: "true"
spec:
  # own
  hostAliases: [{ip: 127.0.0.1, hostnames: [db]}]
  securityContext:
    sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "0"}]
  containers:
  - name: app # the program
    env:
    # why
    - name: A

    volumeMounts:
    - name: token
      mountPath: /var/run/secrets/kubernetes.io/serviceaccount
`
	off := strings.NewReplacer(`inject: "true"`, `inject: "false"`)
	injected, _ := run(t, input, expecting)
	output, _ := run(t, off.Replace(injected), expecting)
	if diff := cmp.Diff(off.Replace(input), output); diff != "" || injected == input {
		t.Error(diff)
	}
}

func TestTheAnnotationCountsOnTheWorkloadToo(t *testing.T) {
	const job = "{apiVersion: batch/v1, kind: Job, metadata: {annotations: {steadywatch/inject: 'False'}}, spec: {template: " + template + "}}"
	output, _ := run(t, job)
	testkit.Equal(t, output, job)
	_, err := Manifests([]byte(strings.Replace(job, "False", "disabled", 1)), defaults())
	testkit.Mentions(t, err, `is "disabled"`)
}

func TestOtherEncodingsAndStreams(t *testing.T) {
	yamlPod, jsonPod := spellings["a key twice"], noMarks.Replace(spellings["JSON"])
	fromYAML, _ := run(t, yamlPod)
	fromJSON, _ := run(t, jsonPod)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(yamlPod)
	testkit.Must(t, err)
	for input, want := range map[string]string{
		utf16:                                   fromYAML,
		"\ufeff" + jsonPod:                      "\ufeff" + fromJSON,
		jsonPod + "\n" + jsonPod:                fromJSON + "\n" + fromJSON,
		yamlPod + "\ufeff---\n" + jsonPod:       fromYAML + "\ufeff---\n" + fromJSON,
		strings.ReplaceAll(yamlPod, "\n", "\r"): strings.ReplaceAll(fromYAML, "\n", "\r"),
	} {
		if output, _ := run(t, input); output != want {
			t.Errorf("%q became %q", input, output)
		}
	}
}

func TestBadInputIsRefusedWithItsLine(t *testing.T) {
	for input, want := range map[string]string{
		"a: 1\n---\nb: 1\nc: {{ .Values.c }}\n d": "the document at line 2: it is not YAML or JSON: line 4",
		"a: *missing\n": "unknown anchor",
		"apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - env: [{name: A}]\n    <<: {name: app, env: [{name: B}]}\n": "merge key",
	} {
		if _, err := Manifests([]byte(input), defaults()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q got %v, want %q", input, err, want)
		}
	}
}

// Each run checks the meaning of its own output, so what is left to find is a panic, or a second run that differs.
func FuzzManifests(f *testing.F) {
	for _, marked := range spellings {
		f.Add(noMarks.Replace(marked))
	}
	f.Fuzz(func(t *testing.T, input string) {
		output, err := Manifests([]byte(input), defaults())
		if err != nil {
			return
		}
		if again, err := Manifests([]byte(output), defaults()); again != output {
			t.Errorf("a second run gave %v and %q, after %q", err, again, output)
		}
	})
}

func BenchmarkManifests(b *testing.B) {
	example, err := os.ReadFile("../../deploy/sidecar.yaml")
	testkit.Must(b, err)
	off := strings.Replace(string(example), "  template:\n    metadata:\n", "  template:\n    metadata:\n      annotations: {steadywatch/inject: 'false'}\n", 1)
	plain, err := Manifests([]byte(off), defaults())
	testkit.Must(b, err)
	input := []byte(strings.Repeat(strings.Replace(plain, "'false'", "'true'", 1)+"---\n", 1000))
	b.SetBytes(int64(len(input)))
	b.ReportAllocs()
	for b.Loop() {
		_, err := Manifests(input, defaults())
		testkit.Must(b, err)
	}
}
