package main

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/pem"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const (
	programPath      = "/usr/local/bin/steadywatch"
	certificatesPath = "/etc/ssl/certs/ca-certificates.crt" // the first place where Go looks
	licensesPath     = "/usr/share/licenses/steadywatch"

	// koProgram is where ko puts the program, as seen from programPath. A relative
	// link also works where the image is only unpacked.
	koProgram = "../../../ko-app/steadywatch"
)

// files returns the layer with all that a variant has beside the program.
func (b build) files(ctx context.Context) (v1.Layer, error) {
	if err := execute(ctx, []string{"GOOS=" + b.platform.OS, "GOARCH=" + b.platform.Architecture, "CGO_ENABLED=0"}, ".ci/notices", b.dir); err != nil {
		return nil, err
	}
	files := []file{{path: programPath, link: koProgram}, {path: certificatesPath, content: certificates()}}
	for _, name := range []string{"LICENSE", filepath.Join(b.dir, "THIRD_PARTY_LICENSES")} {
		content, err := os.ReadFile(name)
		if err != nil {
			return nil, err
		}
		files = append(files, file{path: path.Join(licensesPath, filepath.Base(name)), content: content})
	}
	archive, err := pack(files)
	if err != nil {
		return nil, err
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil })
}

// certificates are Mozilla's, as go.mod pins them. This machine's would differ from the
// next one's, and may include a private authority. Before a release, update them:
//
//	go -C deploy/image get golang.org/x/crypto/x509roots/fallback@latest
func certificates() []byte {
	text := []byte("# From Mozilla's NSS root store, under the licence at https://mozilla.org/MPL/2.0/\n")
	for root := range bundle.Roots() {
		// PEM cannot say that an authority is trusted only in part.
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}

// A file has content, or is a symbolic link.
type file struct {
	path, link string
	content    []byte
}

// pack makes a tar of files and their directories. Root owns them, and anyone may read them.
func pack(files []file) ([]byte, error) {
	var archive bytes.Buffer
	var dirs []string
	w := tar.NewWriter(&archive)
	for _, f := range files {
		name := strings.TrimPrefix(f.path, "/")
		for i, c := range name {
			if dir := name[:i+1]; c == '/' && !slices.Contains(dirs, dir) {
				dirs = append(dirs, dir)
				if err := w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o755, ModTime: created}); err != nil {
					return nil, err
				}
			}
		}
		header := &tar.Header{Name: name, Mode: 0o644, Size: int64(len(f.content)), ModTime: created}
		if f.link != "" {
			header.Typeflag, header.Linkname, header.Mode = tar.TypeSymlink, f.link, 0o777
		}
		if err := w.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := w.Write(f.content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return archive.Bytes(), err
}
