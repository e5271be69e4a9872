package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/steadywatch/steadywatch/internal/cli/memory"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/mirror"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

// mirrorMemory is what the collector aims for. The heap may pass it if the objects need that.
const mirrorMemory = 36 << 20

// mirrorFlags is the command mirror. Its flags, or the variables of k8s-sidecar, fill in spec.
type mirrorFlags struct {
	*app
	spec mirror.Spec

	selection selection
	listen    listenFlag
	timing    timingFlags
	sidecar   sidecar

	dir, mode, command, url, method string
	timeout, reloadTimeout          time.Duration
}

func (a *app) mirrorCommand() *cobra.Command {
	f := &mirrorFlags{app: a}
	cmd := &cobra.Command{
		Use:   "mirror configmaps|secrets|configmaps,secrets [NAME] --dir DIR",
		Short: "Keep a folder equal to the keys of ConfigMaps and Secrets",
		Long: `Write each key as a file, and remove the file when its key or its object goes.

A reader never sees half a file. A file that is lost or edited is put back.`,
		Example: a.examples(
			[2]string{"Mirror labelled ConfigMaps, and reload a server", "mirror configmaps -l app=web --dir ./conf --reload-url http://localhost:9090/-/reload"},
			[2]string{"Stand in for k8s-sidecar, with its environment variables", "mirror --k8s-sidecar"},
		),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd.Context(), cmd.Flags(), args) },
	}
	flags, s := cmd.Flags(), &f.spec
	flags.SortFlags = false
	f.selection.addFlags(flags)
	flags.StringVar(&f.dir, "dir", "", "Write the files to this `directory`")
	flags.StringVar(&s.FolderAnnotation, "folder-annotation", "", "Let the annotation of this `name` give an object's folder, in --dir or an --allow-dir")
	flags.StringArrayVar(&s.Dirs, "allow-dir", nil, "Let that annotation also name this `directory`, or one in it; repeat it for several")
	flags.BoolVar(&s.UniqueNames, "unique-names", false, "Name each file namespace_NAMESPACE.KIND_NAME.KEY")
	flags.StringVar(&f.mode, "mode", "", "Give all files this octal `mode` (default: 644, and 600 for Secrets)")
	flags.StringSliceVar(&s.DownloadHosts, "download-from", nil, "Download the URL in a key that ends in .url, if it has this `host`, with its port if any; repeat it for several")
	flags.StringVar(&f.command, "reload-exec", "", "Run this shell `command` after each batch of changes, until it succeeds")
	flags.StringVar(&f.url, "reload-url", "", "Then send a request to this `URL`, until it answers with a 2xx")
	flags.StringVar(&f.method, "reload-method", http.MethodPost, "Use this `method` for that request")
	flags.DurationVar(&f.reloadTimeout, "reload-timeout", 30*time.Second, "Give up one attempt to reload after this long")
	f.timing.addFlags(flags)
	f.listen.addFlags(flags)
	flags.BoolVar(&s.ExitOnSync, "exit-on-sync", false, "Exit with status 0 once the files are in place, and the reload is made")
	flags.DurationVar(&f.timeout, "timeout", 0, "Exit with status 1 after this long (default: never)")
	f.sidecar.addFlags(flags)
	return cmd
}

func (f *mirrorFlags) run(parent context.Context, flags *pflag.FlagSet, args []string) (err error) {
	if f.sidecar.on {
		if args, err = f.fromSidecarVariables(flags, args); err != nil {
			return err
		}
	}
	if err := cmp.Or(f.completeSelection(args), f.completeFiles(flags), f.completeReloads(flags), f.listen.check(), f.timing.complete()); err != nil {
		return err
	}
	cluster, namespace, err := f.connection.cluster(f.timing.maxSilence, f.log)
	if err != nil {
		return err
	}
	f.selection.Namespaces = slices.Compact(slices.Sorted(slices.Values(f.selection.namespacesOr(namespace))))
	f.spec.Selections, f.spec.AuditEvery, f.spec.Log = f.sidecar.byName(f.selection.Selection), f.timing.auditEvery, f.log
	m, err := mirror.New(cluster, f.spec)
	if err != nil {
		return err
	}

	memory.Limit(mirrorMemory, func(int64) bool { return false })
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	started := make(chan struct{})
	close(started)
	go memory.ReleaseStartPages(ctx, started)
	f.console.Stderr.GiveUpAfter(ctx)
	if f.timeout > 0 {
		defer time.AfterFunc(f.timeout, func() { cancel(fmt.Errorf("timed out after %v", f.timeout)) }).Stop()
	}
	switch stop, err := f.listen.serve(ctx, f.log, "mirror", m, cancel, m.Collector()); {
	case err == nil:
		defer stop()
	case f.sidecar.on: // The sidecars of one Pod often have one port.
		f.log.Warn("not serving health and metrics", "error", err)
	default:
		return err
	}
	switch err := m.Run(ctx); {
	case f.sidecar.on && errors.Is(err, mirror.ErrReload):
		f.log.Warn("the files are in place, but the reload has failed", "error", err)
	case f.spec.ExitOnSync || !errors.Is(err, context.Cause(parent)):
		return err
	}
	return nil
}

func (f *mirrorFlags) completeSelection(args []string) error {
	if len(args) == 0 {
		return usagef("name what to mirror: configmaps, secrets or configmaps,secrets")
	}
	s := &f.selection
	if err := s.complete(args); err != nil {
		return err
	}
	for i, spelling := range s.Resources {
		q, _ := discovery.Parse(spelling) // What does not parse names nothing.
		if s.Resources[i] = q.Builtin().String(); s.Resources[i] != "configmaps" && s.Resources[i] != "secrets" {
			return usagef("%q cannot be mirrored: only configmaps and secrets can", spelling)
		}
	}
	s.Resources = slices.Compact(slices.Sorted(slices.Values(s.Resources)))
	return nil
}

func (f *mirrorFlags) completeFiles(flags *pflag.FlagSet) (err error) {
	s := &f.spec
	if s.Dirs = append([]string{f.dir}, s.Dirs...); slices.Contains(s.Dirs, "") {
		return usagef("--dir must name a directory, and so must each --allow-dir")
	}
	for i, dir := range s.Dirs {
		if s.Dirs[i], err = filepath.Abs(dir); err != nil {
			return err
		}
	}
	mode, err := strconv.ParseUint(strings.TrimPrefix(cmp.Or(f.mode, "0"), "0o"), 8, 9)
	if err != nil || f.mode != "" && mode&0o400 == 0 {
		return usagef("the mode %q is not octal, or does not let the owner read: write it as in 644", f.mode)
	}
	s.Mode, s.Downloads = fs.FileMode(mode), f.sidecar.on || len(s.DownloadHosts) > 0
	return refuseEmpty(flags, "mode", "folder-annotation", "download-from")
}

func (f *mirrorFlags) completeReloads(flags *pflag.FlagSet) error {
	if f.timeout < 0 || f.reloadTimeout <= 0 {
		return usagef("--timeout must not be negative, and --reload-timeout must be positive")
	}
	if f.command != "" {
		f.spec.Reloads = append(f.spec.Reloads, mirror.Reload{Do: mirror.Command(f.console.StdoutFile, "sh", "-c", f.command), Timeout: f.reloadTimeout})
	}
	if f.url != "" {
		request := f.sidecar.request
		u, err := sink.ParseURL(f.url)
		if err != nil {
			return usagef("cannot reload: %w", err)
		}
		if request.Method = strings.ToUpper(f.method); !slices.Contains([]string{"GET", "POST", "PUT"}, request.Method) {
			return usagef("cannot reload with the method %q: choose from GET|POST|PUT", f.method)
		}
		request.URL, request.Client = u, cmp.Or(request.Client, http.DefaultClient)
		f.spec.Reloads = append(f.spec.Reloads, mirror.Reload{Do: request.Do, Timeout: f.reloadTimeout, SkipFirst: f.sidecar.skipFirst})
	}
	return refuseEmpty(flags, "reload-exec", "reload-url")
}
