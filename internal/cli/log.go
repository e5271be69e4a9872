package cli

import (
	"context"
	"log/slog"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/steadywatch/steadywatch/internal/cli/console"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/escape"
)

type logFlags struct {
	format    string
	verbosity int
	level     slog.Level // without verbosity
}

func (f *logFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.format, "log-format", "text", "Format of the log on standard error: text|json")
	// A count, so that kubectl's -v=4 is understood too.
	flags.CountVarP(&f.verbosity, "verbose", "v", "Log routine work too, such as each retry")
}

// startLog replaces the default log with the one that the flags ask for.
func (a *app) startLog() error {
	level := a.logging.level
	if a.logging.verbosity > 0 {
		// This is klog's level 4. It goes no further, since client-go's higher
		// levels hold headers and bodies.
		level = slog.LevelDebug
	}
	switch a.logging.format {
	case "text":
		a.log = slog.New(console.NewTextHandler(a.console.Stderr, level))
	case "json":
		a.log = slog.New(slog.NewJSONHandler(escape.JSON(a.console.Stderr), &slog.HandlerOptions{Level: level, ReplaceAttr: formatDuration}))
	default:
		return usagef("--log-format: unknown format %q: choose from text|json", a.logging.format)
	}
	klog.SetSlogLogger(slog.New(clientGoHandler{a.log.Handler()}))
	return nil
}

// clientGoHandler keeps a plugin's token out of client-go's messages.
type clientGoHandler struct{ slog.Handler }

func (h clientGoHandler) Handle(ctx context.Context, r slog.Record) error {
	r.Message = api.WithoutPluginOutput(r.Message)
	return h.Handler.Handle(ctx, r)
}

// formatDuration writes "1.5s" where slog would write a count of nanoseconds.
func formatDuration(_ []string, a slog.Attr) slog.Attr {
	if a.Value.Kind() == slog.KindDuration {
		return slog.String(a.Key, a.Value.String())
	}
	return a
}
