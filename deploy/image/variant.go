package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A variant is a stage of the Containerfile. Each has the program and the certificates.
type variant struct {
	base       string // an image's name, or scratch
	user       string
	entrypoint []string
}

const scratch = "scratch"

// findVariant reads the stages after the first, whose work ko does.
func findVariant(containerfile, name string) (variant, error) {
	variants := map[string]*variant{}
	var v *variant
	for line := range strings.Lines(containerfile) {
		line = strings.TrimSpace(line)
		switch words := strings.Fields(line); {
		case line == "", line[0] == '#', strings.HasSuffix(line, " AS build"):
		case len(words) == 4 && words[0] == "FROM":
			v = &variant{base: words[1]}
			if parent, ok := variants[v.base]; ok {
				*v = *parent
			}
			variants[words[3]] = v
		case v != nil:
			if err := v.apply(line); err != nil {
				return variant{}, fmt.Errorf("deploy/Containerfile: %s: %w", line, err)
			}
		}
	}
	v, ok := variants[name]
	if !ok {
		return variant{}, fmt.Errorf("unknown variant %q: choose from %v", name, slices.Sorted(maps.Keys(variants)))
	}
	return *v, nil
}

// apply refuses what it does not know, so that ko's image cannot drift from a container engine's.
func (v *variant) apply(line string) error {
	switch instruction, rest, _ := strings.Cut(line, " "); {
	case instruction == "USER":
		v.user = rest
	case instruction == "ENTRYPOINT":
		v.entrypoint = nil // Unmarshal would write into the parent's.
		return json.Unmarshal([]byte(rest), &v.entrypoint)
	case line == "COPY --from=build /out/steadywatch "+programPath:
	case line == "COPY --from=build "+certificatesPath+" "+certificatesPath:
	default:
		return errors.New("only a container engine can do this")
	}
	return nil
}
