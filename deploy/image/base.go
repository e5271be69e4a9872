package main

import (
	"context"
	"fmt"

	"github.com/google/go-containerregistry/pkg/crane"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

// defaultPath is what a container engine gives an image that is built from scratch.
const defaultPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// from returns the image that the variant starts from. Only scratch needs no registry.
func (b build) from(ctx context.Context) (v1.Image, error) {
	if b.base == scratch {
		return mutate.ConfigFile(empty.Image, &v1.ConfigFile{
			OS: b.platform.OS, Architecture: b.platform.Architecture,
			RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Env: []string{defaultPath}},
		})
	}
	image, err := crane.Pull(b.base, crane.WithContext(ctx), crane.WithPlatform(&b.platform))
	if err != nil {
		return nil, fmt.Errorf("pull %s (BASE_IMAGE names another): %w", b.base, err)
	}
	config, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	// Without an index, the registry gives what it has.
	if config.OS != b.platform.OS || config.Architecture != b.platform.Architecture {
		return nil, fmt.Errorf("%s is only for %s/%s: set PLATFORMS", b.base, config.OS, config.Architecture)
	}
	return image, nil
}
