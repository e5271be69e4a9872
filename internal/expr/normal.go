package expr

// Normal returns source without its layout and comments. Unlike its version, that
// stays the same when a release changes the rules of evaluation.
func Normal(source string) string {
	text, _ := normalize(source)
	return text
}
