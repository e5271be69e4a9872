package install

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"debug/buildinfo"
	"debug/elf"
	"debug/macho"
	"debug/pe"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/steadywatch/steadywatch/test/rig"
)

const krew = "sigs.k8s.io/krew/cmd/krew@v0.4.3"

func TestArchive(t *testing.T) {
	if !*dist {
		t.Skip("it compiles every dependency again: run make test-dist")
	}
	d := newWorkspace(t)
	d.run(clone, manual(fromArchive))
	d.checkInstalled(d.path(".local/bin/steadywatch"))

	t.Run("krew", func(t *testing.T) {
		d := newWorkspace(t)
		d.run(d.dir, `GOBIN="$HOME/bin" go install `+krew+`; mv bin/krew bin/kubectl-krew`)
		d.setenv("KREW_ROOT", d.path(".krew"))
		d.setenv("KREW_NO_UPGRADE_CHECK", "1")
		d.setenv("PATH", searchPath(d.path("bin"), d.path(".krew/bin")))
		d.run(clone, manual(withKrew))
		d.checkPlugin()
	})

	t.Run("is the same from another folder", func(t *testing.T) {
		d := newWorkspace(t)
		d.setenv("CLONE", clone)
		d.run(d.dir, `git clone --quiet "$CLONE" again; cd again`+"\n"+manual(fromArchive)+`diff -r . "$CLONE/dist"`)
	})

	if *platforms != "" {
		d.setenv("PLATFORMS", strings.TrimPrefix(*platforms, "all"))
		d.run(clone, "make dist; cd dist; sha256sum -c checksums.txt")
	}
	checkRelease(t, filepath.Join(clone, "dist"))
}

// checkRelease looks into every archive that krew's manifest names.
func checkRelease(t *testing.T, dir string) {
	t.Helper()
	var manifest struct {
		Spec struct {
			Version   string
			Platforms []struct {
				Selector         metav1.LabelSelector
				URI, SHA256, Bin string
			}
		}
	}
	text, err := os.ReadFile(filepath.Join(dir, "steadywatch.yaml"))
	rig.Must(t, err)
	rig.Must(t, yaml.NewYAMLToJSONDecoder(bytes.NewReader(text)).Decode(&manifest))
	archives, err := filepath.Glob(filepath.Join(dir, "steadywatch_*"))
	rig.Must(t, err)
	if n := len(manifest.Spec.Platforms); n == 0 || n != len(archives) || manifest.Spec.Version != tag {
		t.Fatalf("the manifest is not of %s and %q:\n%s", tag, archives, text)
	}

	for _, p := range manifest.Spec.Platforms {
		platform := p.Selector.MatchLabels["os"] + "/" + p.Selector.MatchLabels["arch"]
		t.Run(platform, func(t *testing.T) {
			// Scripts download them by these names.
			name := "steadywatch_" + tag + "_" + strings.Replace(platform, "/", "_", 1) + ".tar.gz"
			if strings.HasPrefix(platform, "windows") {
				name = strings.TrimSuffix(name, ".tar.gz") + ".zip"
			}
			if path.Base(p.URI) != name {
				t.Errorf("the manifest names %s, want %s", p.URI, name)
			}
			archive := filepath.Join(dir, name)
			packed, err := os.ReadFile(archive)
			rig.Must(t, err)
			if sum := fmt.Sprintf("%x", sha256.Sum256(packed)); sum != p.SHA256 {
				t.Errorf("the manifest has the checksum %s, and the archive %s", p.SHA256, sum)
			}
			files := unpack(t, archive)
			names, err := fs.Glob(files, "*")
			rig.Must(t, err)
			if diff := cmp.Diff([]string{"LICENSE", "README.md", "THIRD_PARTY_LICENSES", p.Bin}, names); diff != "" {
				t.Fatalf("files (-want +got):\n%s", diff)
			}
			program, err := fs.ReadFile(files, p.Bin)
			rig.Must(t, err)
			if got := platformOf(t, program); got != platform || strings.HasPrefix(got, "windows") != strings.HasSuffix(p.Bin, ".exe") {
				t.Errorf("%s is for %s", p.Bin, got)
			}

			info, err := buildinfo.Read(bytes.NewReader(program))
			rig.Must(t, err)
			for _, want := range []debug.BuildSetting{{Key: "CGO_ENABLED", Value: "0"}, {Key: "-trimpath", Value: "true"}} {
				if !slices.Contains(info.Settings, want) {
					t.Errorf("it was built without %s=%s", want.Key, want.Value)
				}
			}
			notices, err := fs.ReadFile(files, "THIRD_PARTY_LICENSES")
			rig.Must(t, err)
			for _, dependency := range info.Deps {
				if !bytes.Contains(notices, []byte(dependency.Path+"@"+dependency.Version)) {
					t.Errorf("the licence of %s is missing", dependency.Path)
				}
			}
		})
	}
}

func unpack(t *testing.T, archive string) fs.FS {
	t.Helper()
	if strings.Contains(filepath.Base(archive), "windows") {
		files, err := zip.OpenReader(archive)
		rig.Must(t, err)
		t.Cleanup(func() { _ = files.Close() })
		return files
	}
	dir := t.TempDir()
	rig.Command(t, "tar", "-xzf", archive, "-C", dir).Output()
	return os.DirFS(dir)
}

// platformOf goes by the file's format. For Linux it must be linked statically.
func platformOf(t *testing.T, program []byte) string {
	t.Helper()
	if f, err := elf.NewFile(bytes.NewReader(program)); err == nil {
		if slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP || p.Type == elf.PT_DYNAMIC }) {
			t.Error("it is linked dynamically")
		}
		return "linux/" + map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}[f.Machine]
	}
	if f, err := macho.NewFile(bytes.NewReader(program)); err == nil {
		return "darwin/" + map[macho.Cpu]string{macho.CpuAmd64: "amd64", macho.CpuArm64: "arm64"}[f.Cpu]
	}
	f, err := pe.NewFile(bytes.NewReader(program))
	rig.Must(t, err)
	return "windows/" + map[uint16]string{pe.IMAGE_FILE_MACHINE_AMD64: "amd64", pe.IMAGE_FILE_MACHINE_ARM64: "arm64"}[f.Machine]
}
