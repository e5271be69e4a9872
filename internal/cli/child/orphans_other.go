//go:build !linux

package child

// ReapOrphans returns what run returns. Only on Linux can this be process 1.
func ReapOrphans(run func() int) int { return run() }
