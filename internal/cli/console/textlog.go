package console

import (
	"context"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/internal/support/escape"
)

// textHandler writes each record as one line for people:
//
//	TIME [LEVEL: ][stream: ]message[: error][; retrying in retry_in][; hint][ (key=value, …)]
type textHandler struct {
	w     io.Writer // must take concurrent writes, as a file does
	level slog.Level
	group string // the prefix of the keys to come
	attrs []slog.Attr
}

// NewTextHandler returns the handler of --log-format text.
func NewTextHandler(w io.Writer, level slog.Level) slog.Handler {
	return textHandler{w: w, level: level}
}

func (h textHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.level }

func (h textHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = appendFlat(slices.Clip(h.attrs), h.group, attrs...)
	return h
}

func (h textHandler) WithGroup(name string) slog.Handler {
	h.group += name + "."
	return h
}

func (h textHandler) Handle(_ context.Context, r slog.Record) error {
	attrs := slices.Clip(h.attrs)
	for a := range r.Attrs {
		attrs = appendFlat(attrs, h.group, a)
	}
	var stream, cause, retry, hint, details string
	var others []string
	for _, a := range attrs {
		switch value := formatValue(a.Value); {
		case value == "":
		case a.Key == "stream":
			stream = value + ": "
		case a.Key == "error", a.Key == "err": // klog's is "err"
			cause = ": " + value
		case a.Key == "retry_in":
			retry = "; retrying in " + value
		case a.Key == "hint":
			hint = "; " + value
		default:
			others = append(others, a.Key+"="+value)
		}
	}
	if strings.Contains(cause, " "+stream) {
		stream = "" // the error names it already
	}
	if len(others) > 0 {
		details = " (" + strings.Join(others, ", ") + ")"
	}
	line := levelPrefix(r.Level) + stream + strings.TrimSpace(r.Message) + cause + retry + hint + details
	line = escape.Control(strings.Join(strings.Fields(line), " "))
	_, err := io.WriteString(h.w, r.Time.Format(time.DateTime)+" "+line+"\n")
	return err
}

// appendFlat appends attrs with each group's members under dotted keys.
func appendFlat(flat []slog.Attr, prefix string, attrs ...slog.Attr) []slog.Attr {
	for _, a := range attrs {
		switch value := a.Value.Resolve(); {
		case value.Kind() != slog.KindGroup:
			flat = append(flat, slog.Attr{Key: prefix + a.Key, Value: value})
		case a.Key == "":
			flat = appendFlat(flat, prefix, value.Group()...)
		default:
			flat = appendFlat(flat, prefix+a.Key+".", value.Group()...)
		}
	}
	return flat
}

// formatValue returns "" for a value that says nothing.
func formatValue(v slog.Value) string {
	switch value := v.Any().(type) {
	case nil:
		return ""
	case time.Time:
		return value.Format(time.DateTime)
	case time.Duration:
		if value >= time.Second {
			return value.Round(100 * time.Millisecond).String()
		}
		return value.Round(time.Millisecond).String()
	}
	return v.String()
}

func levelPrefix(level slog.Level) string {
	switch {
	case level >= slog.LevelError:
		return "error: "
	case level >= slog.LevelWarn:
		return "warning: "
	case level >= slog.LevelInfo:
		return ""
	}
	return "debug: "
}
