// Mutate shows that the tests find mistakes. It breaks the engine in one way at a time, and
// fails unless a test notices each. No file of the repository is changed.
//
//	go -C test run ./mutate [-only REGEXP]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"time"
)

func main() {
	var t tester
	flag.StringVar(&t.root, "root", "..", "the root of the repository")
	flag.DurationVar(&t.timeout, "timeout", 5*time.Minute, "how long one package's tests may take")
	flag.StringVar(&t.skip, "skip", "^TestCampaign", "the tests to leave out: a random test may notice by chance")
	only := flag.String("only", "", "try only the mutations whose names match")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, t, *only)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "mutate:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, t tester, only string) error {
	pattern, err := regexp.Compile(only)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	chosen := slices.DeleteFunc(slices.Clone(mutations), func(m mutation) bool { return !pattern.MatchString(m.name) })
	if len(chosen) == 0 {
		return errors.New("-only matches no mutation")
	}
	return tryAll(ctx, out, t, chosen)
}

func tryAll(ctx context.Context, out io.Writer, t tester, chosen []mutation) error {
	// A test that fails anyway would seem to catch everything.
	var packages []string
	for _, m := range chosen {
		packages = append(packages, m.packages...)
	}
	switch r, err := t.test(ctx, slices.Compact(slices.Sorted(slices.Values(packages)))); {
	case err != nil:
		return err
	case r.outcome != survived:
		return fmt.Errorf("the tests do not pass without a mutation: %s", r.detail)
	}

	missed := 0
	for _, m := range chosen {
		r, err := t.try(ctx, m)
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		if r.outcome != caught {
			missed++
		}
		fmt.Fprintf(out, "%-30s %-16s %s\n", m.name, r.outcome, r.detail)
	}
	if missed > 0 {
		return fmt.Errorf("%d of %d mutations failed no test", missed, len(chosen))
	}
	fmt.Fprintf(out, "each of %d mutations failed a test\n", len(chosen))
	return nil
}
