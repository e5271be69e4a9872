package controlplane

import (
	"context"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// await fails the test unless done becomes true within a minute.
func await(tb testing.TB, what string, done wait.ConditionWithContextFunc) {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), time.Minute)
	defer cancel()
	if err := poll(ctx, done); err != nil {
		tb.Fatalf("waiting for %s: %v", what, err)
	}
}

func poll(ctx context.Context, done wait.ConditionWithContextFunc) error {
	return wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, done)
}
