package cli

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// flagWords is a flag as it was typed: one word, or two if its value has its own.
type flagWords []string

func (f flagWords) name() string {
	if strings.HasPrefix(f[0], "-n") {
		return "--namespace"
	}
	name, _, _ := strings.Cut(f[0], "=")
	return name
}

func (f flagWords) value() string {
	if len(f) > 1 {
		return f[1]
	}
	_, value, _ := strings.Cut(f[0], "=")
	return value
}

// givenFlags are those of a proxy that is drilled. It may be another release, so they are not checked.
type givenFlags []flagWords

func splitFlags(words []string) (flags givenFlags) {
	for _, word := range words {
		if last := len(flags) - 1; last >= 0 && !strings.HasPrefix(word, "-") {
			flags[last] = append(flags[last], word)
		} else {
			flags = append(flags, flagWords{word})
		}
	}
	return flags
}

// lacking returns what of wanted the flags do not have, or nil.
func (g givenFlags) lacking(wanted flagWords) flagWords {
	var values []string
	for _, f := range g {
		if f.name() == wanted.name() {
			values = append(values, strings.Split(f.value(), ",")...)
		}
	}
	if values == nil {
		return wanted
	}
	// A value that does not parse has stopped the proxy, and so the drill.
	switch name := wanted.name(); name {
	case "--max-silence", "--abandon-after":
		has, _ := time.ParseDuration(values[0])
		needs, _ := time.ParseDuration(wanted.value())
		if has > needs || has < needs && name == "--abandon-after" {
			return wanted
		}
	case "--restart":
		if on, _ := strconv.ParseBool(cmp.Or(values[0], "true")); !on {
			return wanted
		}
	case "--expect":
		resources := slices.DeleteFunc(strings.Split(wanted.value(), ","), func(r string) bool { return slices.Contains(values, r) })
		if len(resources) > 0 {
			return flagWords{name, strings.Join(resources, ",")}
		}
	}
	return nil // Any other value stays as the user chose it.
}

// with adds what is lacking of wanted. The proxy refuses any flag but --expect if it comes twice.
func (g givenFlags) with(wanted flagWords) givenFlags {
	if wanted = g.lacking(wanted); wanted == nil {
		return g
	}
	return append(slices.DeleteFunc(g, func(f flagWords) bool { return f.name() == wanted.name() && f.name() != "--expect" }), wanted)
}
