package api

import "time"

// SetHangsAfter is for tests with a real process, which cannot use the clock of a bubble.
func (l *Login) SetHangsAfter(d time.Duration) { l.hangsAfter = d }
