package filestore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"syscall"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

func damaged(why string) error { return fmt.Errorf("%w: %s", ErrDamaged, why) }

// verify reads the whole file and writes nothing. bbolt trusts its pages, and
// panics or has a memory fault on a bad one.
func verify(path string) (err error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New(fileName + " is not a file")
	case info.Size() == 0:
		return damaged("it is empty")
	}

	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = damaged("a page is unreadable")
		}
	}()
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return view(path, func(tx *bolt.Tx) error {
		// bbolt checks on a goroutine of its own, where a fault would be fatal. So
		// check first that the pages can be reached.
		if err := verifyExtents(tx, file); err != nil {
			return err
		}
		if err := verifyTrees(tx, file); err != nil {
			return err
		}
		if err := verifyContent(tx); err != nil {
			return err
		}
		return verifyStructure(tx)
	})
}

func view(path string, fn func(*bolt.Tx) error) error {
	db, err := bolt.Open(path, 0, &bolt.Options{ReadOnly: true, Timeout: lockWait})
	if _, system := errors.AsType[syscall.Errno](err); system || errors.Is(err, bolterrors.ErrTimeout) {
		return err
	}
	if err != nil {
		return damaged(err.Error())
	}
	defer db.Close()
	return db.View(fn)
}

// pageHeader begins each of bbolt's pages. A branch's elements follow it.
type pageHeader struct {
	ID           int64
	Flags, Count uint16
	Overflow     uint32
}

type branchElement struct {
	KeyAt, KeySize uint32
	Child          uint64
}

const (
	branchPage = 1
	leafPage   = 2
)

// verifyExtents checks that no page claims to reach beyond the file. bbolt's own
// check would follow such a claim for minutes.
func verifyExtents(tx *bolt.Tx, file *os.File) error {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if tx.Size() > size {
		return damaged("it is cut short")
	}
	pageSize := int64(tx.DB().Info().PageSize)
	for at := int64(0); at < tx.Size(); at += pageSize {
		var page pageHeader
		if err := binary.Read(io.NewSectionReader(file, at, pageSize), binary.NativeEndian, &page); err != nil {
			return err
		}
		// A page without its own number is unused, or continues another.
		extent := max((int64(page.Overflow)+1)*pageSize, 8*int64(page.Count))
		if page.ID == at/pageSize && at+extent > size {
			return damaged("a page reaches beyond its end")
		}
	}
	return nil
}

// verifyTrees checks that every path from the root ends at a leaf. bbolt would follow a cycle
// until memory ran out.
func verifyTrees(tx *bolt.Tx, file *os.File) error {
	errNoTree := damaged("its pages form no tree")
	pageSize, seen := int64(tx.DB().Info().PageSize), map[uint64]bool{}
	walk := func(root uint64) error {
		for pending := []uint64{root}; len(pending) > 0; pending = pending[1:] {
			id := pending[0]
			if seen[id] || id >= uint64(tx.Size()/pageSize) {
				return errNoTree
			}
			seen[id] = true
			var page pageHeader
			r := io.NewSectionReader(file, int64(id)*pageSize, tx.Size())
			if err := binary.Read(r, binary.NativeEndian, &page); err != nil {
				return err
			}
			if page.Flags == leafPage {
				continue
			}
			elements := make([]branchElement, page.Count)
			if page.Flags != branchPage || page.Count == 0 || binary.Read(r, binary.NativeEndian, elements) != nil {
				return errNoTree
			}
			for _, e := range elements {
				pending = append(pending, e.Child)
			}
		}
		return nil
	}
	if err := walk(uint64(tx.Cursor().Bucket().Root())); err != nil {
		return err
	}
	return tx.ForEach(func(_ []byte, b *bolt.Bucket) error {
		switch {
		case b == nil:
			return errNoTree
		case b.Root() != 0:
			return walk(uint64(b.Root()))
		case b.Stats().InlineBucketInuse == 0: // It lies inside its parent, and is no leaf.
			return errNoTree
		}
		return nil
	})
}

func verifyContent(tx *bolt.Tx) error {
	header := tx.Bucket(headerBucket)
	if header == nil || len(header.Get(layoutKey)) != 8 {
		return damaged("it has no header")
	}
	if found := binary.BigEndian.Uint64(header.Get(layoutKey)); found > layout {
		return fmt.Errorf("the file has layout %d, and this release reads up to %d: upgrade steadywatch, or use another directory", found, layout)
	}
	var sum checksum
	data := tx.Bucket(dataBucket)
	c, search := data.Cursor(), data.Cursor()
	for k, _ := c.First(); k != nil; k, _ = c.Next() {
		sum.add(search.Seek(k)) // Unlike Next, it reads the keys of the inner pages.
	}
	if sum != readChecksum(tx) {
		return damaged("its checksum does not match")
	}
	return nil
}

func verifyStructure(tx *bolt.Tx) (err error) {
	for range tx.Check(bolt.WithKVStringer(unquoted{})) {
		err = damaged("its pages are inconsistent")
	}
	return err
}

// unquoted keeps bbolt from reading a key whose length is the damage.
type unquoted struct{}

func (unquoted) KeyToString([]byte) string   { return "" }
func (unquoted) ValueToString([]byte) string { return "" }
