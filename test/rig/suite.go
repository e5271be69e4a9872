package rig

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/steadywatch/steadywatch/test/controlplane"
)

// A Suite sets up what a package's tests share. Any failure ends the process with
// status 1: a missing server fails the tests, and never skips them.
type Suite struct {
	// Dir is removed afterwards.
	Dir string

	planes []*controlplane.ControlPlane
}

// Main is a TestMain that calls setUp first.
func Main(m *testing.M, setUp func(*Suite)) {
	flag.Parse()
	// Under nohup the tests' processes would ignore SIGHUP too. They do not inherit a handler.
	if signal.Ignored(syscall.SIGHUP) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	s := new(Suite)
	dir, err := os.MkdirTemp("", "steadywatch-test-")
	s.Must(err)
	s.Dir = dir
	setUp(s)
	m.Run()
	s.Must(s.close())
}

func (s *Suite) close() (err error) {
	for _, plane := range slices.Backward(s.planes) {
		err = errors.Join(err, plane.Close())
	}
	s.planes = nil
	return errors.Join(err, os.RemoveAll(s.Dir))
}

// Must ends the process on an error.
func (s *Suite) Must(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, errors.Join(err, s.close()))
		os.Exit(1)
	}
}

// Plane starts a control plane.
func (s *Suite) Plane(opts controlplane.Options) *controlplane.ControlPlane {
	plane, err := controlplane.Start(context.Background(), opts)
	s.Must(err)
	s.planes = append(s.planes, plane)
	return plane
}

// Kubectl returns the path of a kubectl of the server's version.
func (s *Suite) Kubectl() string {
	path, err := controlplane.Kubectl(context.Background())
	s.Must(err)
	return path
}

// Command puts steadywatch in Dir, and returns its path. It is the one that
// STEADYWATCH_TEST_COMMAND names by its absolute path, or else a new build.
func (s *Suite) Command() string {
	built := os.Getenv("STEADYWATCH_TEST_COMMAND")
	if built == "" {
		return s.Build("steadywatch", ".", "github.com/steadywatch/steadywatch/cmd/steadywatch")
	}
	path := filepath.Join(s.Dir, "steadywatch")
	s.Must(os.Symlink(built, path))
	if _, err := os.Stat(path); err != nil {
		s.Must(fmt.Errorf("STEADYWATCH_TEST_COMMAND=%s: %w", built, err))
	}
	return path
}

// Build builds a package, as seen from a directory, into Dir under the given name.
func (s *Suite) Build(name, from, pkg string) string {
	path := filepath.Join(s.Dir, name)
	if out, err := exec.CommandContext(context.Background(), "go", "-C", from, "build", "-o", path, pkg).CombinedOutput(); err != nil {
		s.Must(fmt.Errorf("build %s: %w\n%s", name, err, out))
	}
	return path
}
