// Package resourceversion compares resourceVersions. apimachinery has a package for
// that only from v0.35 on.
package resourceversion

import "strings"

// Older reports whether a is a smaller number than b. It is false for "0", which
// means any version, and for versions that are not numbers, as those of an
// aggregated API may be.
func Older(a, b string) bool {
	return isNumber(a) && isNumber(b) && (len(a) < len(b) || len(a) == len(b) && a < b)
}

func isNumber(s string) bool { return s != "" && s[0] != '0' && strings.Trim(s, "0123456789") == "" }
