package cli

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/steadywatch/steadywatch/internal/support/escape"
)

// isSteadywatch reports whether a command is this program, which needs no proxy in front of it.
func isSteadywatch(command []string) bool {
	program := strings.TrimSuffix(filepath.Base(command[0]), ".exe")
	return strings.HasSuffix(program, "steadywatch") || program == "kubectl" && len(command) > 1 && command[1] == "steadywatch"
}

// cutProxy splits a command that runs a program behind the proxy: after the word "proxy", and before "--".
func cutProxy(command []string) (start, flags, program []string, ok bool) {
	end := slices.Index(command, "--")
	for i := range end {
		if n := slices.Index(command[i:end], "proxy"); n > 0 && isSteadywatch(command[i:]) {
			return command[:i+n+1], command[i+n+1 : end], command[end:], true
		}
	}
	return nil, nil, nil, false
}

// healLine returns the drilled command behind the proxy, for a shell, or "" if it has the flags already. Of the
// connection flags it has only --context: with --kubeconfig, say, the proxy would go around a drill of that line.
func (d *drillCommand) healLine(proxyFlags []string) string {
	var selection []string
	if context := d.connection.overrides.CurrentContext; context != "" {
		selection = append(selection, "--context", context)
	}
	if d.namespace != "" {
		selection = append(selection, "--namespace", d.namespace)
	}
	start, own, program, proxied := cutProxy(d.command)
	if !proxied {
		return d.name + " " + shellLine(slices.Concat([]string{"proxy"}, selection, proxyFlags, []string{"--"}, withoutSecrets(d.command)))
	}
	flags, wanted := splitFlags(own), splitFlags(proxyFlags)
	heals := func(f flagWords) bool { return f.name() != "--listen" && flags.lacking(f) != nil }
	if !slices.ContainsFunc(wanted, heals) {
		return ""
	}
	for _, f := range append(wanted, splitFlags(selection)...) {
		flags = flags.with(f)
	}
	return shellLine(withoutSecrets(slices.Concat(start, slices.Concat(flags...), program)))
}

// appendConnectionNote names the flags without which a heal line may reach another cluster, or act as another user.
func (d *drillCommand) appendConnectionNote(table []byte) []byte {
	var names []string
	d.connection.flags.VisitAll(func(f *pflag.Flag) {
		if f.Changed && f.Name != clientcmd.FlagContext {
			names = append(names, "--"+f.Name)
		}
	})
	if names == nil {
		return table
	}
	return fmt.Appendf(table, "\nOutside a drill, also give the proxy your %s.\n", strings.Join(names, ", "))
}

func shellLine(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = shellWord(word)
	}
	return strings.Join(quoted, " ")
}

// shellWord quotes a word for a shell, on one line and with no character that a report would escape.
func shellWord(word string) string {
	if regexp.MustCompile(`^[\w@%+=:,./-]+$`).MatchString(word) {
		return word
	}
	if escape.Control(word) == word {
		return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	var quoted []byte
	for _, b := range []byte(word) {
		switch {
		case b == '\n':
			quoted = append(quoted, `\n`...)
		case b == '\\', b == '\'':
			quoted = append(quoted, '\\', b)
		case b < ' ', b > '~':
			quoted = fmt.Appendf(quoted, `\%03o`, b)
		default:
			quoted = append(quoted, b)
		}
	}
	return "$'" + string(quoted) + "'"
}

// withoutSecrets hides what looks like a credential, since reports are kept in the logs of CI.
func withoutSecrets(command []string) []string {
	const (
		name   = `(?i:token|secret|passw(?:or)?d|[-_]pass(?:phrase)?|credentials?|(?:api|access|private|secret)[-_]?key)`
		value  = `(?:"(?:\\.|[^"])*"|'[^']*'|[^\s"&]*[^\s"&;])`
		hidden = "REDACTED"
	)
	var (
		flag       = regexp.MustCompile(`^-[\w.-]*` + name + `$`)
		scriptFlag = regexp.MustCompile(`^-[a-z]*c$`) // as in sh -c, whose word has many values
		setting    = regexp.MustCompile(`^[\w.-]*` + name + `=`)
		inside     = regexp.MustCompile(`(` + name + `(?:=|"?: ?)|\s-[\w.-]*` + name + ` |(?i:bearer|basic) )` + value + `|(://)[^/\s]+(@)`)
	)
	words, before := make([]string, len(command)), ""
	for i, word := range command {
		switch prefix := setting.FindString(word); {
		case flag.MatchString(before) && !strings.HasPrefix(word, "-"):
			words[i] = hidden
		case prefix != "" && !scriptFlag.MatchString(before):
			words[i] = prefix + hidden
		default:
			words[i] = inside.ReplaceAllString(word, "${1}${2}"+hidden+"${3}")
		}
		before = word
	}
	return words
}
