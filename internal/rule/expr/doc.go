// Package expr owns the CEL expressions of the command: --when, --on-change,
// --filter and --body. It compiles them, and evaluates them over JSON bodies.
//
// They mean what they mean in an admission policy, with two changes. A field that
// is absent is not an error, and follows the rules of a label selector. Ordering
// quantities as text is an error. Each failure is logged, also when an evaluation costs
// far more than the object's size allows. All of it is safe for concurrent use.
//
// # Absent fields
//
// A missing key, anything under a null, an index past the end, and whatever is computed from these
// are absent. A test of an absent field is false: that holds for ==, <, >, in, all, exists,
// exists_one and each function that gives a bool. != is true, and ! negates. An absent field equals
// null, and the same absent field of oldObject. Each element of a list or map that an expression
// builds is absent by itself. For --on-change, absent differs from null.
//
// # Values
//
// A whole number is an int. Loops take a map's keys in sorted order. Two strings that look like
// quantities cannot be ordered by <, sort, max and the like, unless they are whole numbers of equal
// length. To get the order of text anyway, compare bytes(a) with bytes(b).
//
// In a body, absent, NaN and infinite values become null, and {?"key": a.?b} leaves the member out.
// An absent or null value adds nothing in +, join and format. A number or a bool becomes its text
// in + and join, and substring stops at the end of a short text. A map's keys are sorted, and
// become strings. On a SYNCED, object is null.
//
// # The cost limit
//
// An evaluation may spend 64 Mi units, and 64 more for each byte of its objects. A unit is about
// one byte of memory, or a few nanoseconds. A call that would pass the limit fails before it runs.
// A loop in a loop, or distinct, fits up to about a thousand elements. A regular expression costs
// its size (100 for x{100}) for each byte of text. A quantity may have 1,000 digits.
package expr
