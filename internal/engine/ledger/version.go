package ledger

import (
	"cmp"
	"strconv"
)

// Version is a resourceVersion. kube-apiserver's are numbers that only grow; an
// aggregated API's may be any text, and are then only equal or not. The zero
// value is no version.
type Version struct {
	number uint64
	text   string
}

// ParseVersion allocates nothing for a number.
func ParseVersion[S string | []byte](s S) Version {
	// Only a text that String gives back counts as a number.
	if len(s) == 0 || len(s) > 19 || s[0] == '0' {
		return Version{text: string(s)}
	}
	var n uint64
	for i := range len(s) {
		if s[i] < '0' || s[i] > '9' {
			return Version{text: string(s)}
		}
		n = n*10 + uint64(s[i]-'0')
	}
	return Version{number: n}
}

func (v Version) String() string { return string(v.append(make([]byte, 0, 20))) }

func (v Version) append(b []byte) []byte {
	if v.Ordered() {
		return strconv.AppendUint(b, v.number, 10)
	}
	return append(b, v.text...)
}

// Numbered returns the version with a number, or no version for zero.
func Numbered(n uint64) Version { return Version{number: n} }

// Number returns zero unless v is [Version.Ordered].
func (v Version) Number() uint64 { return v.number }

// IsZero reports whether v is no version.
func (v Version) IsZero() bool { return v == Version{} }

// Ordered reports whether v can be compared by age.
func (v Version) Ordered() bool { return v.number != 0 }

// Opaque reports whether v is a version that cannot be compared by age.
func (v Version) Opaque() bool { return v.text != "" }

// Previous returns the version just before v, or zero if none is known.
func (v Version) Previous() Version { return Version{number: max(v.number, 1) - 1} }

// Since returns by how many versions v is known to be newer than w.
func (v Version) Since(w Version) uint64 {
	if !w.Before(v) {
		return 0
	}
	return v.number - w.number
}

// Before reports whether v is known to be older than w.
func (v Version) Before(w Version) bool { return v.Ordered() && v.number < w.number }

// AtMost reports whether v is w, or is known to be older.
func (v Version) AtMost(w Version) bool { return v == w || v.Before(w) }

// MarshalText implements [encoding.TextMarshaler].
func (v Version) MarshalText() ([]byte, error) { return v.append(nil), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (v *Version) UnmarshalText(text []byte) error {
	*v = ParseVersion(text)
	return nil
}

// Compare orders versions for sorting. Only for numbers is that their age.
func (v Version) Compare(w Version) int {
	return cmp.Or(cmp.Compare(v.number, w.number), cmp.Compare(v.text, w.text))
}
