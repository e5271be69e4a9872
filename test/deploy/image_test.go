//go:build unix

package deploy_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

// certificates is the first place where Go looks for the system's on Linux.
const certificates = "/etc/ssl/certs/ca-certificates.crt"

// A stage is a FROM of the Containerfile, and what follows it.
type stage struct {
	from       string
	build      string            // the command that compiles
	copies     map[string]string // from the first stage: sources by destination
	uid, gid   int64
	entrypoint []string
}

func (s stage) output() string { return regexp.MustCompile(` -o (\S+)`).FindStringSubmatch(s.build)[1] }

func readContainerfile() (stages []*stage, _ error) {
	text, err := os.ReadFile("../../deploy/Containerfile")
	if err != nil {
		return nil, err
	}
	var s *stage
	for line := range strings.Lines(string(text)) {
		instruction, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch words := strings.Fields(rest); {
		case instruction == "FROM":
			s = &stage{from: rest, copies: map[string]string{}}
			stages = append(stages, s)
		case instruction == "RUN" && strings.Contains(rest, "go build"):
			s.build = rest
		case instruction == "COPY" && words[0] == "--from=build":
			s.copies[words[2]] = words[1]
		case instruction == "USER":
			_, err = fmt.Sscanf(rest, "%d:%d", &s.uid, &s.gid)
		case instruction == "ENTRYPOINT":
			err = json.Unmarshal([]byte(rest), &s.entrypoint)
		}
		if err != nil {
			return nil, fmt.Errorf("%s %s: %w", instruction, rest, err)
		}
	}
	return stages, nil
}

func TestContainerfileAgreesWithTheModuleAndTheManifests(t *testing.T) {
	t.Parallel()
	stages, err := readContainerfile()
	rig.Must(t, err)
	builder := stages[0]
	minor := regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindStringSubmatch(testkit.Read(t, "../../go.mod"))[1]
	if !strings.HasSuffix(builder.from, "golang:"+minor+" AS build") {
		t.Errorf("it builds FROM %s, and go.mod wants Go %s", builder.from, minor)
	}
	words := strings.Fields(builder.build)
	if !slices.Contains(words, "CGO_ENABLED=0") || !strings.Contains(testkit.Read(t, filepath.Join("../..", words[len(words)-1], "main.go")), "package main") {
		t.Errorf("%s makes no static program", builder.build)
	}

	for _, image := range stages[1:] {
		if image.from == "shell AS k8s-sidecar" {
			testkit.Equal(t, image.entrypoint, slices.Concat(stages[1].entrypoint, []string{"mirror", "--k8s-sidecar"}), "the entrypoint")
			testkit.Equal(t, image.uid, 65534, "the user, which is that of k8s-sidecar")
			continue
		}
		if len(image.entrypoint) != 1 || image.copies[image.entrypoint[0]] != builder.output() {
			t.Errorf("FROM %s: the entrypoint %q is not the program that was built", image.from, image.entrypoint)
		}
		if image.copies[certificates] != certificates {
			t.Errorf("FROM %s: it lacks %s", image.from, certificates)
		}
		for _, name := range []string{"follow.yaml", "sidecar.yaml"} {
			spec := load(t, name).spec()
			if user := spec.SecurityContext; *user.RunAsUser != image.uid || *user.RunAsGroup != image.gid {
				t.Errorf("FROM %s: its user is %d:%d, and that of %s is not", image.from, image.uid, image.gid, name)
			}
			if c := own(spec); c.Command != nil || !*c.SecurityContext.ReadOnlyRootFilesystem || c.Resources.Requests.Memory().IsZero() {
				t.Errorf("%s must keep the entrypoint, have a read-only root and request memory", name)
			}
		}
	}
}

func buildAsTheContainerfileDoes(s *rig.Suite) string {
	stages, err := readContainerfile()
	s.Must(err)
	path := filepath.Join(s.Dir, "steadywatch")
	cmd := exec.CommandContext(context.Background(), "sh", "-c", strings.Replace(stages[0].build, stages[0].output(), `"$0"`, 1), path)
	cmd.Dir, cmd.Env, cmd.Stderr = "../..", append(os.Environ(), "TARGETARCH="+runtime.GOARCH), os.Stderr
	s.Must(cmd.Run())
	return path
}

// commandInImage adds the default image's program to the volumes in root, and
// prepares to run it there, as the image's user and with no other files.
func commandInImage(t *testing.T, root string, args []string) *rig.Process {
	t.Helper()
	stages, err := readContainerfile()
	rig.Must(t, err)
	image := stages[len(stages)-1]
	program := filepath.Join(root, image.entrypoint[0])
	rig.Must(t, os.MkdirAll(filepath.Dir(program), 0o755))
	rig.Must(t, os.Link(binary, program))

	// There is no /tmp and no home, and now it cannot make one.
	rig.Must(t, os.Chmod(root, 0o555))
	t.Cleanup(func() { rig.Must(t, os.Chmod(root, 0o755)) })

	p := rig.Command(t, image.entrypoint[0], args...).In("/")
	p.Cmd.Env, p.Cmd.SysProcAttr = []string{"HOME=/"}, confine(t, root, int(image.uid), int(image.gid))
	return p
}
