package peers

import (
	"context"
	"embed"
	"errors"
	"os"
	"path/filepath"

	"github.com/steadywatch/steadywatch/test/controlplane"
)

const (
	pythonVersion       = "3.13"
	pythonClientVersion = "35.0.0"
	nodeVersion         = "24" // the client's dependencies need 22.19 or later
	nodeClientVersion   = "2.0.2"
	denoVersion         = "2.8"
	javaVersion         = "25"
	dotnetVersion       = "10.0"
	traefikVersion      = "3.7"
)

// An installer returns a command line that lacks only the namespace. dir is a copy of testdata.
type installer func(ctx context.Context, dir string) ([]string, error)

//go:embed testdata
var sources embed.FS

// copySources copies testdata into parent, once, and returns the copy.
func copySources(parent string) (dir string, err error) {
	dir = filepath.Join(parent, "testdata")
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	return dir, os.CopyFS(parent, sources)
}

// fromConda installs one package, and returns its folder of programs.
func fromConda(ctx context.Context, name, version string) (bin string, err error) {
	return controlplane.Install(ctx, name+"-"+version, func(files string) (string, error) {
		return controlplane.FromConda(ctx, files, name+"="+version)
	})
}

func installKubectl(ctx context.Context, _ string) ([]string, error) {
	const line = `{.type} {.object.metadata.name} {.object.metadata.uid} {.object.metadata.resourceVersion}{"\n"}`
	kubectl, err := controlplane.Kubectl(ctx)
	// Given a list of several pages, a template gets each page for an object.
	return []string{kubectl, "get", "configmaps", "-w", "--chunk-size=0", "--output-watch-events", "-o", "jsonpath=" + line, "-n"}, err
}

func goPeer(client string) installer {
	return func(ctx context.Context, dir string) ([]string, error) {
		binary, err := build(ctx, dir, "gopeer")
		return []string{binary, client}, err
	}
}

func ingressPeer(name string, find func(context.Context) (string, error)) installer {
	return func(ctx context.Context, dir string) ([]string, error) {
		path, findErr := find(ctx)
		binary, err := build(ctx, dir, "ingresspeer")
		return []string{binary, name, path}, errors.Join(findErr, err)
	}
}

func findTraefik(ctx context.Context) (string, error) {
	bin, err := fromConda(ctx, "traefik", traefikVersion)
	return filepath.Join(bin, "traefik"), err
}

// build builds a program of this package's folder.
func build(ctx context.Context, dir, name string) (binary string, err error) {
	binary = filepath.Join(dir, name)
	return binary, runUnlessExists(ctx, binary, "go", "build", "-o", binary, "github.com/steadywatch/steadywatch/test/peers/"+name)
}

// runUnlessExists lets several peers share the output of one build.
func runUnlessExists(ctx context.Context, output, program string, args ...string) error {
	_, err := os.Stat(output)
	if err != nil {
		_, err = controlplane.Output(ctx, program, args...)
	}
	return err
}

// installOldCache builds a module of its own, since this one has a newer controller-runtime.
func installOldCache(ctx context.Context, dir string) ([]string, error) {
	const module = "module oldcache\n\ngo 1.26\n\nrequire sigs.k8s.io/controller-runtime v0.11.0\n"
	dir = filepath.Join(dir, "oldcache")
	if err := os.WriteFile(filepath.Join(dir, "go.mod"), []byte(module), 0o644); err != nil {
		return nil, err
	}
	_, err := controlplane.Output(ctx, "go", "-C", dir, "build", "-mod=mod", "-trimpath")
	return []string{filepath.Join(dir, "oldcache")}, err
}

func python(script string) installer {
	return func(ctx context.Context, dir string) ([]string, error) {
		bin, err := controlplane.Install(ctx, "python-"+pythonVersion+"-kubernetes-"+pythonClientVersion, func(files string) (string, error) {
			return controlplane.FromConda(ctx, files, "python="+pythonVersion, "python-kubernetes="+pythonClientVersion)
		})
		return []string{filepath.Join(bin, "python"), filepath.Join(dir, script)}, err
	}
}

func installNode(ctx context.Context, dir string) ([]string, error) {
	bin, err := controlplane.Install(ctx, "node-"+nodeVersion+"-kubernetes-"+nodeClientVersion, func(files string) (string, error) {
		bin, err := controlplane.FromConda(ctx, files, "nodejs="+nodeVersion)
		if err == nil {
			_, err = controlplane.Output(ctx, filepath.Join(bin, "node"), filepath.Join(bin, "npm"), "install", "--prefix", bin,
				"--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund", "@kubernetes/client-node@"+nodeClientVersion)
		}
		return bin, err
	})
	if err != nil {
		return nil, err
	}
	// A module looks for its imports beside itself.
	err = os.Symlink(filepath.Join(bin, "node_modules"), filepath.Join(dir, "node_modules"))
	return []string{filepath.Join(bin, "node"), filepath.Join(dir, "follow.mjs")}, err
}

func installDeno(ctx context.Context, dir string) ([]string, error) {
	bin, err := fromConda(ctx, "deno", denoVersion)
	return []string{
		"env", "DENO_NO_UPDATE_CHECK=1", filepath.Join(bin, "deno"), "run", "--allow-env=KUBECONFIG", "--allow-read", "--allow-net=127.0.0.1",
		filepath.Join(dir, "plain.deno.js"),
	}, err
}

func java(transport string) installer {
	return func(ctx context.Context, dir string) ([]string, error) {
		bin, err := fromConda(ctx, "openjdk", javaVersion)
		if err != nil {
			return nil, err
		}
		out := filepath.Join(dir, "java-out")
		err = runUnlessExists(ctx, out, filepath.Join(bin, "javac"), "-d", out, filepath.Join(dir, "Plain.java"))
		return []string{filepath.Join(bin, "java"), "-cp", out, "Plain", transport}, err
	}
}

func dotnet(loop string) installer {
	return func(ctx context.Context, dir string) ([]string, error) {
		bin, err := fromConda(ctx, "dotnet-sdk", dotnetVersion)
		if err != nil {
			return nil, err
		}
		program, out := filepath.Join(bin, "../lib/dotnet/dotnet"), filepath.Join(dir, "dotnet-out")
		err = runUnlessExists(ctx, out, "env", "HOME="+dir, "DOTNET_CLI_TELEMETRY_OPTOUT=1", "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE=1",
			"DOTNET_GENERATE_ASPNET_CERTIFICATE=false", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1",
			program, "build", "--disable-build-servers", "--output", out, filepath.Join(dir, "dotnet"))
		return []string{program, filepath.Join(out, "loops.dll"), loop}, err
	}
}
