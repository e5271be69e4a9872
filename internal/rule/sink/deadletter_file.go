package sink

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/steadywatch/steadywatch/internal/rule/output"
)

// deadLetterLine is e's line of -o json with one more member, so that it can be fed to
// the command that refused it.
func deadLetterLine(e *output.Event, cause error) []byte {
	why, _ := json.Marshal(map[string]string{ // Strings always encode.
		"time": time.Now().UTC().Format(time.RFC3339), "error": cause.Error(),
	})
	line := output.AppendJSON(nil, e)
	return fmt.Appendf(line[:len(line)-1], `,"deadLetter":%s}`+"\n", why)
}

// appendDurably returns once line is on the disk, in a file for the user alone.
// It opens the file each time, so that it can be moved away for processing.
func appendDurably(path string, line []byte) (err error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	info, err := f.Stat()
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file, so nothing would be safe in it", path)
	case info.Mode().Perm() != 0o600:
		if err := f.Chmod(0o600); err != nil {
			return err
		}
	}

	if _, err := (&LineFile{File: f}).Write(line); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_, _ = dir.Sync(), dir.Close() // Not every system can sync a directory.
	}
	return nil
}
