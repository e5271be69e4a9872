package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"
	specs "github.com/opencontainers/image-spec/specs-go/v1"
)

// created is the time of every image, as of the files in the archives.
var created = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// A build makes a variant's image for one platform.
type build struct {
	variant
	platform    v1.Platform
	version, ko string
	dir         string // for its temporary files, from which the image is read
}

func (b build) image(ctx context.Context) (v1.Image, error) {
	from, err := b.from(ctx)
	if err != nil {
		return nil, err
	}
	files, err := b.files(ctx)
	if err != nil {
		return nil, err
	}
	base, err := mutate.Append(from, mutate.Addendum{
		Layer: files, History: v1.History{Created: v1.Time{Time: created}, CreatedBy: "make image", Comment: "certificates and licences"},
	})
	if err != nil {
		return nil, err
	}
	image, err := b.runKo(ctx, base)
	if err != nil {
		return nil, err
	}
	if image, err = b.finish(image); err != nil || b.base == scratch {
		return image, err
	}
	digest, err := from.Digest()
	annotations := map[string]string{specs.AnnotationBaseImageName: b.base, specs.AnnotationBaseImageDigest: digest.String()}
	return mutate.Annotations(image, annotations).(v1.Image), err
}

// runKo returns base with the program, the user and the labels.
func (b build) runKo(ctx context.Context, base v1.Image) (v1.Image, error) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	repository := server.Listener.Addr().String() + "/base"
	if err := crane.Push(base, repository, crane.WithContext(ctx)); err != nil {
		return nil, err
	}

	out := filepath.Join(b.dir, "ko")
	env := []string{
		"KO_CONFIG_PATH=deploy/image/ko.yaml", "KO_DEFAULTBASEIMAGE=" + repository,
		"VERSION=" + b.version, fmt.Sprint("SOURCE_DATE_EPOCH=", created.Unix()),
		"KO_DOCKER_REPO=", "KOCACHE=", // The user's might name a Docker engine, or keep this base for ever.
	}
	err := execute(ctx, env, b.ko, "build", "./cmd/steadywatch", "--push=false", "--sbom=none", "--oci-layout-path="+out,
		"--platform="+b.platform.String(), "--image-user="+b.user,
		"--image-label="+specs.AnnotationTitle+"=steadywatch",
		"--image-label="+specs.AnnotationDescription+"=Follow Kubernetes resources through any outage",
		"--image-label="+specs.AnnotationSource+"=https://github.com/steadywatch/steadywatch",
		"--image-label="+specs.AnnotationLicenses+"=Apache-2.0",
		"--image-label="+specs.AnnotationVersion+"="+b.version)
	if err != nil {
		return nil, err
	}
	index, err := layout.ImageIndexFromPath(out)
	if err != nil {
		return nil, err
	}
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	return index.Image(manifest.Manifests[0].Digest)
}

// finish sets the entrypoint, in a new manifest: ko's names the base's port, which differs in each run.
func (b build) finish(built v1.Image) (v1.Image, error) {
	config, err := built.ConfigFile()
	if err != nil {
		return nil, err
	}
	layers, err := built.Layers()
	if err != nil {
		return nil, err
	}
	config.Config.Entrypoint = b.entrypoint

	// The layer for ko's data has no files, but would put a directory in place of Alpine's link from /var/run to /run.
	layers, config.RootFS.DiffIDs, config.History = withoutKoData(layers), withoutKoData(config.RootFS.DiffIDs), withoutKoData(config.History)
	config.Config.Env = slices.DeleteFunc(config.Config.Env, func(variable string) bool { return strings.HasPrefix(variable, "KO_DATA_PATH=") })

	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	for _, layer := range layers {
		mediaType, err := layer.MediaType()
		if err != nil {
			return nil, err
		}
		if mediaType == types.DockerLayer { // The bytes are the same, but Podman refuses a mix of the names.
			mediaType = types.OCILayer
		}
		if image, err = mutate.Append(image, mutate.Addendum{Layer: layer, MediaType: mediaType}); err != nil {
			return nil, err
		}
	}
	return mutate.ConfigFile(image, config)
}

// withoutKoData takes a list with an entry for each layer. ko adds two: its data, and then the program.
func withoutKoData[T any](layers []T) []T { return slices.Delete(layers, len(layers)-2, len(layers)-1) }

// execute runs a program with more variables in its environment.
func execute(ctx context.Context, env []string, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, out)
	}
	return nil
}
