package cli

import (
	"context"
	"strings"

	"github.com/spf13/pflag"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/filestore"
)

// savedState is --state, and the store that it names. It is handed to the library
// before it is opened, so that nothing is created or locked for a command that
// the library then refuses.
type savedState struct {
	dir string
	*filestore.Store
}

func (s *savedState) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.dir, "state", "", "Save the position in this `directory`, and resume from it after a restart")
}

func (s *savedState) check(flags *pflag.FlagSet) error {
	if strings.Contains(s.dir, "://") {
		return usagef("--state takes a directory, not a URL")
	}
	return refuseEmpty(flags, "state")
}

func (s *savedState) option() steadywatch.Store {
	if s.dir == "" {
		return nil
	}
	return s
}

func (s *savedState) open() (release func(), err error) {
	if s.dir == "" {
		return func() {}, nil
	}
	if s.Store, err = filestore.Open(s.dir); err != nil {
		return nil, err
	}
	return func() { _ = s.Close() }, nil // Each commit was synced.
}

// Commit outlasts the time that the library allows after a signal. A sink's last
// attempt may have used all of that, and a local write does not take long.
func (s *savedState) Commit(ctx context.Context, puts map[string][]byte, deletes []string) error {
	return s.Store.Commit(context.WithoutCancel(ctx), puts, deletes)
}
