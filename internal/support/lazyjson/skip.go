package lazyjson

import "bytes"

// at returns zero beyond the end.
func at(b []byte, i int) byte {
	if i < len(b) {
		return b[i]
	}
	return 0
}

// space returns the first position from i that is not white space.
func space(b []byte, i int) int {
	for i < len(b) && b[i] <= ' ' {
		i++
	}
	return min(i, len(b))
}

// opens and shuts take both kinds of bracket, which differ in one bit.
func opens(c byte) bool { return c|('{'-'[') == '{' }
func shuts(c byte) bool { return c|('}'-']') == '}' }

// scalarEnd returns the end of the string, number or literal at i.
func scalarEnd(b []byte, i int) int {
	if at(b, i) == '"' {
		return stringEnd(b, i+1)
	}
	for i < len(b) && b[i] > ' ' && b[i] != ',' && !shuts(b[i]) {
		i++
	}
	return i
}

// stringEnd returns the end of the string that i is inside.
func stringEnd(b []byte, i int) int {
	for {
		n := bytes.IndexByte(b[i:], '"')
		if n < 0 {
			return len(b)
		}
		if i += n + 1; !isEscaped(b, i-1) {
			return i
		}
	}
}

// isEscaped reports whether an odd number of backslashes come before i.
func isEscaped(b []byte, i int) (odd bool) {
	for ; i > 0 && b[i-1] == '\\'; i-- {
		odd = !odd
	}
	return odd
}
