package sink

import (
	"io"
	"os"
)

// A LineFile is a regular file that lines are appended to. It keeps a line that
// was cut short from damaging the next.
type LineFile struct {
	File *os.File

	whole bool // the last write was this one's, and succeeded
}

// Write writes all of p or nothing: it removes the part that a full disk had
// room for. Lines begin on a new line, whatever the file ended with.
func (f *LineFile) Write(p []byte) (int, error) {
	if !f.whole && len(p) > 0 && p[len(p)-1] == '\n' {
		if err := endLine(f.File); err != nil {
			return 0, err
		}
	}
	n, err := f.File.Write(p)
	if f.whole = err == nil; !f.whole && n > 0 && f.undoWrite(int64(n)) {
		n = 0
	}
	return n, err
}

// undoWrite leaves the file alone if another writer has added to it since.
func (f *LineFile) undoWrite(n int64) bool {
	end, err := f.File.Seek(0, io.SeekCurrent)
	if err != nil {
		return false
	}
	if info, err := f.File.Stat(); err != nil || info.Size() != end || f.File.Truncate(end-n) != nil {
		return false
	}
	_, err = f.File.Seek(-n, io.SeekCurrent)
	return err == nil
}

// endLine ends the last line of a regular file, if it can be read and has no end.
// It removes nothing, since it does not know who wrote that line.
func endLine(f *os.File) error {
	if !endsMidLine(f) {
		return nil
	}
	_, err := f.WriteString("\n")
	return err
}

func endsMidLine(f *os.File) bool {
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return false
	}
	// A shell opens a file for writing alone. On Linux, /dev/stdout opens it again.
	readable, err := os.Open(f.Name())
	if err != nil {
		return false
	}
	defer readable.Close()
	var last [1]byte
	_, err = readable.ReadAt(last[:], info.Size()-1)
	return err == nil && last[0] != '\n'
}
