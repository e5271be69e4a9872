// Package simtest tests the engine through the public API, on a simulated server and
// in simulated time.
package simtest
