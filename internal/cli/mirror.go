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

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/steadywatch/steadywatch/internal/cli/memory"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/mirror"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

// mirrorFlags is the command mirror. Its flags, or the variables of k8s-sidecar, fill in spec.
type mirrorFlags struct {
	*app
	spec               mirror.Spec
	selection          selection
	listen             listenFlag
	timing             timingFlags
	sidecar            sidecar
	request            mirror.Request
	dir, mode, command string
	timeout            time.Duration
}

func (a *app) mirrorCommand() *cobra.Command {
	f := &mirrorFlags{app: a}
	f.request.Client = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }} // It may lead to a login.
	cmd := &cobra.Command{
		Use:   "mirror configmaps|secrets|configmaps,secrets [NAME] --dir DIR",
		Short: "Keep a folder equal to the keys of ConfigMaps and Secrets",
		Long: `Write each key of the selected ConfigMaps and Secrets as a file in DIR, and keep
the files equal to the cluster, through any outage.

A file is replaced whole, and removed when its key or object goes. After each batch
of changes, a command or a request can tell your program to reload.

With --k8s-sidecar it replaces kiwigrid/k8s-sidecar. Any user can then read the
files of Secrets, unless you set DEFAULT_FILE_MODE.`,
		Example: a.examples([2]string{"Mirror labelled objects, and reload a server", `mirror configmaps,secrets -n shop -l mirror=true --dir ./conf --reload-exec 'kill -HUP "$(cat server.pid)"'`}),
		RunE:    func(cmd *cobra.Command, args []string) error { return f.run(cmd.Context(), cmd.Flags(), args) },
	}
	flags, s := cmd.Flags(), &f.spec
	flags.SortFlags = false
	f.selection.addFlags(flags)
	flags.StringVar(&f.dir, "dir", "", "Write each key as a file in this `directory`")
	flags.StringVar(&s.FolderAnnotation, "folder-annotation", "", "Let the annotation of this `name` give an object's folder, in --dir or an --allow-dir")
	flags.StringArrayVar((*[]string)(&s.Dirs), "allow-dir", nil, "Let that annotation also name this `directory`, or one in it; repeat it for several")
	flags.BoolVar(&s.UniqueNames, "unique-names", false, "Name each file namespace_NAMESPACE.KIND_NAME.KEY")
	flags.StringVar(&f.mode, "mode", "", "Give all files this octal `mode` (default: 644, and 600 for Secrets)")
	flags.StringSliceVar(&s.DownloadHosts, "download-from", nil, "Download the URL in a key that ends in .url, if it has this `host`, with its port if any; repeat it for several")
	flags.StringVar(&f.command, "reload-exec", "", "Run this shell `command` after each batch of changes, until it succeeds")
	flags.StringVar(&f.request.URL, "reload-url", "", "Then send a request to this `URL`, until it answers with a 2xx")
	flags.StringVar(&f.request.Method, "reload-method", http.MethodPost, "Use this `method` for that request")
	flags.DurationVar(&f.request.Client.Timeout, "reload-timeout", 30*time.Second, "Give up one attempt to reload after this long")
	f.timing.addFlags(flags)
	f.listen.addFlags(flags)
	flags.BoolVar(&s.ExitOnSync, "exit-on-sync", false, "Exit with status 0 once the files are in place, and the reload is made")
	flags.DurationVar(&f.timeout, "timeout", 0, "Exit with status 1 after this long (default: never)")
	flags.BoolVar(&f.sidecar.on, "k8s-sidecar", false, "Use kiwigrid/k8s-sidecar's environment variables; even Secrets get mode 644")
	flags.StringVar(&f.sidecar.userFile, "req-username-file", "", "With --k8s-sidecar, read the reload's user name from this `file`")
	flags.StringVar(&f.sidecar.passwordFile, "req-password-file", "", "With --k8s-sidecar, read the reload's password from this `file`")
	return cmd
}

func (f *mirrorFlags) run(parent context.Context, flags *pflag.FlagSet, args []string) error {
	m, err := f.complete(flags, args)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	memory.Limit(36<<20, func(int64) bool { return false }) // The collector aims for this, unless the objects need more.
	go memory.ReleaseStartPages(ctx, nil)
	f.console.Stderr.GiveUpAfter(ctx)
	if f.timeout > 0 {
		defer time.AfterFunc(f.timeout, func() { cancel(fmt.Errorf("timed out after %v", f.timeout)) }).Stop()
	}
	switch stop, err := f.listen.serve(ctx, f.log, "mirror", m, cancel, prometheus.CollectorFunc(m.Metrics)); {
	case err == nil:
		defer stop()
	case f.sidecar.on: // The sidecars of one Pod often have one port.
		f.log.Warn("not serving health and metrics", "error", err)
	default:
		return err
	}
	if err = m.Run(ctx); f.sidecar.on && errors.Is(err, mirror.ErrReload) {
		f.log.Warn("the files are in place, but the reload has failed", "error", err)
	} else if !errors.Is(err, mirror.ErrDone) && (f.spec.ExitOnSync || parent.Err() == nil) {
		return err
	}
	return nil
}

func (f *mirrorFlags) complete(flags *pflag.FlagSet, args []string) (_ *mirror.Mirror, err error) {
	if f.sidecar.on {
		args, err = f.fromSidecarVariables(flags, args)
	}
	if err := cmp.Or(
		err, f.completeSelection(args), f.completeFiles(), f.completeReloads(), f.listen.check(), f.timing.complete(),
		refuseEmpty(flags, "mode", "folder-annotation", "download-from", "reload-exec", "reload-url"),
		refuseWithout(flags, "k8s-sidecar", "req-username-file", "req-password-file"),
	); err != nil {
		return nil, err
	}
	cluster, namespace, err := f.connection.cluster(f.timing.maxSilence, f.log)
	if err != nil {
		return nil, err
	}
	f.selection.Namespaces = slices.Compact(slices.Sorted(slices.Values(f.selection.namespacesOr(namespace))))
	f.spec.Selections, f.spec.AuditEvery, f.spec.Log = f.sidecar.byName(f.selection.Selection), f.timing.auditEvery, f.log
	return mirror.New(cluster, f.spec)
}

func (f *mirrorFlags) completeSelection(args []string) error {
	s := &f.selection
	err := s.complete(args)
	for i, spelling := range s.Resources {
		q, _ := discovery.Parse(spelling) // What does not parse names nothing.
		s.Resources[i] = q.Builtin().String()
	}
	s.Resources = slices.Compact(slices.Sorted(slices.Values(s.Resources)))
	if len(args) == 0 || slices.ContainsFunc(s.Resources, func(r string) bool { return r != "configmaps" && r != "secrets" }) {
		return usagef("name configmaps, secrets or configmaps,secrets: nothing else can be mirrored")
	}
	return err
}

func (f *mirrorFlags) completeFiles() (err error) {
	s := &f.spec
	s.Dirs = append([]string{f.dir}, s.Dirs...)
	for i, dir := range s.Dirs {
		if s.Dirs[i], err = filepath.Abs(dir); err != nil || dir == "" {
			return cmp.Or(err, usagef("--dir must name a directory, and so must each --allow-dir"))
		}
	}
	mode, err := strconv.ParseUint(strings.TrimPrefix(cmp.Or(f.mode, "0"), "0o"), 8, 9)
	if s.Mode = fs.FileMode(mode); err != nil || f.mode != "" && mode&0o400 == 0 {
		return usagef("the mode %q is not octal, or does not let the owner read: write it as in 644", f.mode)
	}
	return nil
}

func (f *mirrorFlags) completeReloads() error {
	r, timeout := &f.request, f.request.Client.Timeout
	if f.command != "" {
		f.spec.Reloads = append(f.spec.Reloads, mirror.Reload{Do: mirror.Shell(f.console.StdoutFile, timeout, f.command)})
	}
	r.Method, r.URL = strings.ToUpper(r.Method), strings.TrimSpace(r.URL)
	switch _, err := sink.ParseURL(r.URL); {
	case f.timeout < 0 || timeout <= 0:
		return usagef("--timeout must not be negative, and --reload-timeout must be positive")
	case r.URL == "":
	case err != nil || !slices.Contains([]string{"GET", "POST", "PUT"}, r.Method):
		return usagef("cannot reload: %w", cmp.Or(err, fmt.Errorf("the method is %q: choose from GET|POST|PUT", r.Method)))
	default:
		f.spec.Reloads = append(f.spec.Reloads, mirror.Reload{Do: r.Do, SkipFirst: f.sidecar.on && isTrue("REQ_SKIP_INIT") && !f.spec.ExitOnSync})
	}
	return nil
}
