package state

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	aliasPrefix = "alias/"

	// maxKey holds the longest resource, namespace and name of the usual kinds,
	// and fits the index of a database.
	maxKey = 700

	// maxScope holds all of an object's key but its name.
	maxScope = 400
)

// Store is steadywatch.Store.
type Store interface {
	Scanner
	Commit(ctx context.Context, puts map[string][]byte, deletes []string) error
}

// WithAliases returns a store that takes any key, and gives store only short ones of
// plain text. The name of an Event may be of any length and hold a NUL, and one
// key that a store refuses would fail every commit. The store may be nil.
func WithAliases(store Store) Store {
	if store == nil {
		return nil
	}
	return &aliases{store: store}
}

// aliases saves an unusual key under a hash, in front of its value.
type aliases struct {
	store Store
	kept  sync.Map // the unusual keys that were found saved as they are, and so stay
}

// plain returns how much of a key is plain text, up to a limit.
func plain(key string, limit int) string {
	key = key[:min(len(key), limit)]
	for i, r := range key {
		if r == utf8.RuneError || unicode.IsControl(r) {
			return key[:i]
		}
	}
	return key
}

func unusual(key string) bool { return len(plain(key, maxKey)) < len(key) }

// aliasScope begins the alias of every key that begins with prefix.
func aliasScope(prefix string) string {
	scope := plain(prefix, maxScope)
	return aliasPrefix + scope[:strings.LastIndexByte(scope, '/')+1]
}

func aliasOf(key string) string {
	return fmt.Sprintf("%s%x", aliasScope(key), sha256.Sum256([]byte(key)))
}

func (a *aliases) needsAlias(key string) bool {
	if !unusual(key) {
		return false
	}
	_, kept := a.kept.Load(key)
	return !kept
}

func (a *aliases) Scan(ctx context.Context, prefix string, fn func(key string, value []byte) error) error {
	err := a.store.Scan(ctx, prefix, func(key string, value []byte) error {
		if strings.HasPrefix(key, aliasPrefix) {
			return nil
		}
		if unusual(key) {
			a.kept.Store(key, true)
		}
		return fn(key, value)
	})
	if err != nil {
		return err
	}
	return a.store.Scan(ctx, aliasScope(prefix), func(alias string, value []byte) error {
		key, n := protowire.ConsumeString(value)
		switch {
		case n < 0:
			return damaged(alias, errors.New("it holds no key"))
		case strings.HasPrefix(key, prefix):
			return fn(key, value[n:])
		}
		return nil
	})
}

func (a *aliases) Commit(ctx context.Context, puts map[string][]byte, deletes []string) error {
	// A failed commit is made again, so the arguments must stay as they are.
	var saved map[string][]byte
	for key, value := range puts {
		if a.needsAlias(key) {
			if saved == nil {
				saved = maps.Clone(puts)
			}
			delete(saved, key)
			saved[aliasOf(key)] = append(protowire.AppendString(nil, key), value...)
		}
	}
	if saved == nil {
		saved = puts
	}
	deletes = slices.Clone(deletes)
	for i, key := range deletes {
		if a.needsAlias(key) {
			deletes[i] = aliasOf(key)
		}
	}
	return a.store.Commit(ctx, saved, deletes)
}

func (a *aliases) Wipe(ctx context.Context) error { return Wipe(ctx, a.store) }
