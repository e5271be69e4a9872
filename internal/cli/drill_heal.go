package cli

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// isSteadywatch reports whether a command is this program, which needs no proxy in front of it.
func isSteadywatch(command []string) bool {
	program := strings.TrimSuffix(filepath.Base(command[0]), ".exe")
	return strings.HasSuffix(program, "steadywatch") || program == "kubectl" && len(command) > 1 && command[1] == "steadywatch"
}

// healLine returns the drilled command behind the proxy, for a shell.
func (d *drillCommand) healLine(proxyFlags []string) string {
	words := slices.Concat([]string{"proxy"}, proxyFlags, []string{"--"}, withoutSecrets(d.command))
	plain := regexp.MustCompile(`^[\w@%+=:,./-]+$`)
	for i, word := range words {
		if !plain.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return d.name + " " + strings.Join(words, " ")
}

// withoutSecrets hides what looks like a credential, since reports are kept in the logs of CI.
func withoutSecrets(command []string) []string {
	const (
		name   = `(?i:token|secret|passw(?:or)?d|credentials?|(?:api|access|private)[-_]?key)`
		hidden = "REDACTED"
	)
	var (
		flag   = regexp.MustCompile(`^-[\w.-]*` + name + `$`)
		inside = regexp.MustCompile(`(` + name + `(?:=|"?: ?"?)|\s-[\w.-]*` + name + ` |(?i:bearer|basic) )[^\s"&]+|(://)[^/\s]+(@)`)
	)
	words := make([]string, len(command))
	for i, word := range command {
		if words[i] = inside.ReplaceAllString(word, "${1}${2}"+hidden+"${3}"); i > 0 && flag.MatchString(command[i-1]) && !strings.HasPrefix(word, "-") {
			words[i] = hidden
		}
	}
	return words
}
