package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"time"
)

// modified is the time of every file, so that an archive depends on nothing but
// its content.
var modified = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

type file struct {
	name    string
	mode    fs.FileMode
	content []byte
}

func (p platform) archiveName(version string) string {
	extension := "tar.gz"
	if p.windows() {
		extension = "zip"
	}
	return fmt.Sprintf("%s%s_%s_%s.%s", archivePrefix, version, p.OS, p.Arch, extension)
}

func (p platform) pack(files []file) ([]byte, error) {
	write := writeTarball
	if p.windows() {
		write = writeZip
	}
	var packed bytes.Buffer
	err := write(&packed, files)
	return packed.Bytes(), err
}

func writeTarball(w io.Writer, files []file) error {
	compressed := gzip.NewWriter(w)
	tarball := tar.NewWriter(compressed)
	for _, f := range files {
		if err := tarball.WriteHeader(&tar.Header{Name: f.name, Mode: int64(f.mode), Size: int64(len(f.content)), ModTime: modified}); err != nil {
			return err
		}
		if _, err := tarball.Write(f.content); err != nil {
			return err
		}
	}
	return cmp.Or(tarball.Close(), compressed.Close())
}

func writeZip(w io.Writer, files []file) error {
	zipped := zip.NewWriter(w)
	for _, f := range files {
		header := &zip.FileHeader{Name: f.name, Method: zip.Deflate, Modified: modified}
		header.SetMode(f.mode)
		entry, err := zipped.CreateHeader(header)
		if err != nil {
			return err
		}
		if _, err := entry.Write(f.content); err != nil {
			return err
		}
	}
	return zipped.Close()
}
