package main

import (
	"context"
	"fmt"
	"regexp"
	"strings"
)

// krew takes only a semantic version, with a v before it.
var versionPattern = regexp.MustCompile(`^v(0|[1-9]\d*)(\.(0|[1-9]\d*)){2}(-[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?$`)

// chooseVersion checks the version that was given, or else asks git.
func chooseVersion(ctx context.Context, version string) (string, error) {
	if version == "" {
		var err error
		if version, err = output(ctx, nil, "git", "describe", "--tags", "--match=v[0-9]*", "--always", "--dirty"); err != nil {
			return "", fmt.Errorf("without git's history, give a version, as in VERSION=v1.2.3: %w", err)
		}
		if !strings.HasPrefix(version, "v") { // No tag yet, so it is a commit's name.
			version = "v0.0.0-g" + version
		}
	}
	if !versionPattern.MatchString(version) {
		return "", fmt.Errorf("the version %q is not like v1.2.3 or v1.2.3-rc.1", version)
	}
	return version, nil
}
