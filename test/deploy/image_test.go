//go:build unix

package deploy_test

import (
	"archive/tar"
	"crypto/x509"
	"debug/buildinfo"
	"debug/elf"
	"encoding/pem"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

const (
	programPath = "/usr/local/bin/steadywatch"
	licenses    = "/usr/share/licenses/steadywatch/"

	// certificates is the first place where Go looks for the system's on Linux.
	certificates = "/etc/ssl/certs/ca-certificates.crt"
)

func needsImages(t *testing.T) {
	t.Helper()
	if !*inImage {
		t.Skip("it builds the images: make test-image")
	}
	t.Parallel()
}

func TestEveryVariantIsWholeOnEveryPlatform(t *testing.T) {
	needsImages(t)
	for variant, want := range map[string]struct {
		user       string
		entrypoint []string
	}{
		plain:      {"65532:65532", []string{programPath}},
		shell:      {"65532:65532", []string{programPath}},
		k8sSidecar: {"65534:65534", []string{programPath, "mirror", "--k8s-sidecar"}},
	} {
		testkit.Equal(t, slices.Sorted(maps.Keys(unpacked[variant])), slices.Sorted(slices.Values(platforms)), "the platforms of "+variant)
		for platform, i := range unpacked[variant] {
			t.Run(variant+"/"+platform, func(t *testing.T) {
				testkit.Equal(t, i.OS+"/"+i.Architecture, platform, "the platform in its configuration")
				testkit.Equal(t, i.Author, "github.com/ko-build/ko", "the author")
				testkit.Equal(t, i.Config.User, want.user, "the user")
				testkit.Equal(t, i.Config.Entrypoint, want.entrypoint, "the entrypoint")
				testkit.Equal(t, i.Config.Labels["org.opencontainers.image.version"], version, "the label")
				checkStatic(t, i.resolve(programPath), i.Architecture)
				i.checkLicenses(t)
				i.checkCertificates(t)
				if run := i.files["/var/run"]; variant != plain && run.Typeflag != tar.TypeSymlink {
					t.Error("the base's link at /var/run is gone")
				}
			})
		}
	}
}

func checkStatic(t *testing.T, path, architecture string) {
	t.Helper()
	program := testkit.Value(elf.Open(path))
	defer program.Close()
	testkit.Equal(t, program.Machine, map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[architecture], "the program's machine")
	if program.Section(".interp") != nil {
		t.Error("the program is linked dynamically")
	}
}

func (i *image) checkLicenses(t *testing.T) {
	t.Helper()
	testkit.Equal(t, testkit.Read(t, i.resolve(licenses+"LICENSE")), testkit.Read(t, "../../LICENSE"), "the licence")
	notices := testkit.Read(t, i.resolve(licenses+"THIRD_PARTY_LICENSES"))
	for _, dependency := range testkit.Value(buildinfo.ReadFile(i.resolve(programPath))).Deps {
		if !strings.Contains(notices, dependency.Path+"@"+dependency.Version) {
			t.Errorf("the licence of %s is missing", dependency.Path)
		}
	}
}

func (i *image) checkCertificates(t *testing.T) {
	t.Helper()
	var names []string
	for block, rest := pem.Decode([]byte(testkit.Read(t, i.resolve(certificates)))); block != nil; block, rest = pem.Decode(rest) {
		names = append(names, testkit.Value(x509.ParseCertificate(block.Bytes)).Subject.CommonName)
	}
	for _, want := range []string{"ISRG Root X1", "Amazon Root CA 1", "GTS Root R1"} {
		if !slices.Contains(names, want) {
			t.Errorf("%s is not among its %d authorities", want, len(names))
		}
	}
}

func TestThePlainImageHasNothingElse(t *testing.T) {
	needsImages(t)
	var files []string
	for name, header := range images[plain].files {
		if header.Uid != 0 || header.Mode&0o4 == 0 || header.Typeflag != tar.TypeSymlink && header.Mode&0o6022 != 0 {
			t.Errorf("%s has the owner %d and the mode %o", name, header.Uid, header.Mode)
		}
		if header.Typeflag != tar.TypeDir {
			files = append(files, name)
		}
	}
	slices.Sort(files)
	testkit.Equal(t, files, []string{certificates, "/ko-app/steadywatch", programPath, licenses + "LICENSE", licenses + "THIRD_PARTY_LICENSES"}, "the files")
	testkit.Equal(t, images[plain].command(t, t.TempDir(), "version").Output(), fmt.Sprintln("steadywatch", version, runtime.Version(), native))
}

// This build is later, has other ports, and replaces another variant.
func TestTheSameSourceGivesTheSameImage(t *testing.T) {
	needsImages(t)
	again := layout(filepath.Join(t.TempDir(), "Image"))
	rig.Must(t, os.CopyFS(string(again), os.DirFS(string(layouts[shell]))))
	rig.Must(t, makeImage(again, "BASE_IMAGE=", "TMPDIR="+t.TempDir(), "KO_DOCKER_REPO=not a name", "GOAMD64=v3"))
	rig.Command(t, "diff", "-r", string(again), string(layouts[plain])).Output()
}

func TestTheArchiveHasTheSameProgram(t *testing.T) {
	needsImages(t)
	clone := t.TempDir() // The checkout's dist/ may hold a release.
	rig.Must(t, script("../..", `
		git ls-files -z --cached --others --exclude-standard | tar -c --null -T - --ignore-failed-read | tar -x -C "$CLONE"
		cd "$CLONE"
		make dist
		tar -xOf dist/*.tar.gz steadywatch | cmp - "$PROGRAM"`,
		"CLONE="+clone, "PROGRAM="+binary, "VERSION="+version, "PLATFORMS="+native, "MAKEFLAGS="))
}

func TestTheLayoutIsPushed(t *testing.T) {
	needsImages(t)
	words := regexp.MustCompile(`(?m)^    crane (push) bin/image/plain registry\.example(/\S+)$`).FindStringSubmatch(testkit.Read(t, "../../deploy/README.md"))
	if words == nil {
		t.Fatal("deploy/README.md does not say how to push")
	}
	name := registry + words[2]
	rig.Command(t, crane, words[1], string(layouts[plain]), name).Output()
	testkit.Equal(t, strings.TrimSpace(rig.Command(t, crane, "digest", name).Output()), testkit.Value(layouts[plain].entry()).Digest)
	rig.Command(t, crane, "validate", "--remote", name).Output()
}

func TestManifestsSuitTheImage(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"follow.yaml", "sidecar.yaml"} {
		spec := load(t, name).spec()
		if user := spec.SecurityContext; *user.RunAsUser != 65532 || *user.RunAsGroup != 65532 {
			t.Errorf("%s does not have the image's user", name)
		}
		if c := own(spec); c.Command != nil || !*c.SecurityContext.ReadOnlyRootFilesystem || c.Resources.Requests.Memory().IsZero() {
			t.Errorf("%s must keep the entrypoint, have a read-only root and request memory", name)
		}
	}
}

// ko does the work of the first stage, so only a container engine would run it.
func TestTheContainerfileCompilesTheProgram(t *testing.T) {
	needsImages(t)
	containerfile := testkit.Read(t, "../../deploy/Containerfile")
	minor := regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindStringSubmatch(testkit.Read(t, "../../go.mod"))[1]
	if !strings.Contains(containerfile, " golang:"+minor+" AS build\n") {
		t.Errorf("it does not build with Go %s, which go.mod wants", minor)
	}
	program := filepath.Join(t.TempDir(), "steadywatch")
	run := regexp.MustCompile(`(?m)^RUN (.*)`).FindStringSubmatch(containerfile)[1]
	rig.Must(t, script("../..", strings.Replace(run, "/out/steadywatch", `"$OUT"`, 1), "OUT="+program, "TARGETARCH="+runtime.GOARCH))
	testkit.Equal(t, testkit.Value(buildinfo.ReadFile(program)).Deps, testkit.Value(buildinfo.ReadFile(binary)).Deps, "its modules")
	checkStatic(t, program, runtime.GOARCH)
}
