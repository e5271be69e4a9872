package main

import (
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// test/deploy builds and runs the images. These tests are of what is refused.

func refuses(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestVariantsAreTheContainerfilesStages(t *testing.T) {
	text, err := os.ReadFile("../Containerfile")
	if err != nil {
		t.Fatal(err)
	}
	containerfile := string(text)
	for name, want := range map[string]variant{
		"plain":       {scratch, "65532:65532", []string{programPath}},
		"shell":       {"alpine:3", "65532:65532", []string{programPath}},
		"k8s-sidecar": {"alpine:3", "65534:65534", []string{programPath, "mirror", "--k8s-sidecar"}},
	} {
		if got, err := findVariant(containerfile, name); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v and %v, want %v", name, got, err, want)
		}
	}

	_, err = findVariant(containerfile, "build")
	refuses(t, err, `unknown variant "build": choose from [k8s-sidecar plain shell]`)
	for _, line := range []string{"RUN apk add curl", "COPY hook.sh /", "ENTRYPOINT steadywatch", "FROM alpine"} {
		_, err = findVariant(containerfile+line, "plain")
		refuses(t, err, line)
	}
}

func TestPlatforms(t *testing.T) {
	for list, want := range map[string]string{
		"":                                     "[linux/amd64 linux/arm64]",
		"linux/arm64":                          "[linux/arm64]",
		"linux/arm64, linux/amd64 linux/arm64": "[linux/amd64 linux/arm64]",
	} {
		if got, err := parsePlatforms(list); err != nil || fmt.Sprint(got) != want {
			t.Errorf("%q: got %v and %v, want %s", list, got, err, want)
		}
	}
	_, err := parsePlatforms("linux/amd64,darwin/arm64")
	refuses(t, err, `unknown platform "darwin/arm64"`)
}

func TestABaseMustExistForThePlatform(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	b := build{variant: variant{base: scratch}, platform: v1.Platform{OS: "linux", Architecture: "amd64"}}
	image, err := b.from(t.Context())
	if err != nil {
		t.Fatal(err)
	}

	b.base = server.Listener.Addr().String() + "/base"
	_, err = b.from(t.Context())
	refuses(t, err, "pull "+b.base)

	if err := crane.Push(image, b.base); err != nil {
		t.Fatal(err)
	}
	b.platform.Architecture = "arm64"
	_, err = b.from(t.Context())
	refuses(t, err, "is only for linux/amd64")
}
