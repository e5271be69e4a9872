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

// proxyFlagsEnd returns where the flags end of a command that runs a program behind the proxy, or -1.
func proxyFlagsEnd(command []string) int {
	if end := slices.Index(command, "--"); end > 0 && isSteadywatch(command) && slices.Contains(command[:end], "proxy") {
		return end
	}
	return -1
}

// healLine returns the drilled command behind the proxy, for a shell. Of the connection flags it has
// only --context: with --kubeconfig, say, the proxy would go around a drill of that line.
func (d *drillCommand) healLine(proxyFlags []string) string {
	if end := proxyFlagsEnd(d.command); end >= 0 {
		return shellLine(withoutSecrets(slices.Concat(d.command[:end], proxyFlags, d.command[end:])))
	}
	words := []string{"proxy"}
	if context := d.connection.overrides.CurrentContext; context != "" {
		words = append(words, "--context", context)
	}
	if d.namespace != "" {
		words = append(words, "--namespace", d.namespace)
	}
	return d.name + " " + shellLine(slices.Concat(words, proxyFlags, []string{"--"}, withoutSecrets(d.command)))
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
