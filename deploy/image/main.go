// Image builds one variant of deploy/Containerfile into an OCI layout, with ko and
// with no container engine. "make image" runs it in the root of a clone.
//
// It does what ko cannot. ko takes its base only from a registry, so the base is put
// together here and served on loopback. And ko has no setting for the entrypoint.
//
// The same source, version, base, Go release and ko give the same bytes.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	specs "github.com/opencontainers/image-spec/specs-go/v1"
)

// options are the variables of "make image".
type options struct {
	ko, version, variant, base, platforms, layout string
}

func main() {
	var o options
	flag.StringVar(&o.ko, "ko", "ko", "run this `program` as ko")
	flag.StringVar(&o.version, "version", "devel", "stamp this `version`")
	flag.StringVar(&o.variant, "variant", "plain", "build this `stage` of the Containerfile")
	flag.StringVar(&o.base, "base", "", "build on this `image`, in place of the stage's own")
	flag.StringVar(&o.platforms, "platforms", "", "build only for this `list`, such as linux/amd64")
	flag.StringVar(&o.layout, "layout", "bin/image/plain", "write to this `directory`")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	platforms, err := parsePlatforms(o.platforms)
	if err != nil {
		return err
	}
	containerfile, err := os.ReadFile("deploy/Containerfile")
	if err != nil {
		return err
	}
	v, err := findVariant(string(containerfile), o.variant)
	if err != nil {
		return err
	}
	v.base = cmp.Or(o.base, v.base)

	// ko parses the path of its layout as an image's name, so it would refuse a capital letter in TMPDIR.
	dir, err := os.MkdirTemp("bin", "building-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	var index v1.ImageIndex = empty.Index
	for _, platform := range platforms {
		fmt.Fprintf(os.Stderr, "building %s %s for %s\n", o.variant, o.version, platform)
		b := build{variant: v, platform: platform, version: o.version, ko: o.ko, dir: filepath.Join(dir, platform.Architecture)}
		image, err := b.image(ctx)
		if err != nil {
			return fmt.Errorf("%s for %s: %w", o.variant, platform, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &platform}})
	}
	fmt.Fprintln(os.Stderr, "writing", o.layout)
	return writeLayout(o.layout, index, o.version)
}

// parsePlatforms reads a list with commas or spaces. An empty one means all.
func parsePlatforms(list string) ([]v1.Platform, error) {
	all := []v1.Platform{{OS: "linux", Architecture: "amd64"}, {OS: "linux", Architecture: "arm64"}}
	names := strings.Fields(strings.ReplaceAll(list, ",", " "))
	for _, name := range names {
		if !slices.ContainsFunc(all, func(p v1.Platform) bool { return p.String() == name }) {
			return nil, fmt.Errorf("unknown platform %q: choose from %v", name, all)
		}
	}
	return slices.DeleteFunc(all, func(p v1.Platform) bool { return len(names) > 0 && !slices.Contains(names, p.String()) }), nil
}

// writeLayout replaces an earlier layout: with a single entry, tools need not be told which to take.
func writeLayout(dir string, index v1.ImageIndex, tag string) error {
	if err := os.RemoveAll(filepath.Join(dir, specs.ImageBlobsDir, "sha256")); err != nil {
		return err
	}
	path, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	return path.AppendIndex(index, layout.WithAnnotations(map[string]string{specs.AnnotationRefName: tag}))
}
