// Package skills extracts an agent's skills into a workspace. The archive is untrusted and the workspace
// is writable by the model, so no symlink is followed out of it and every size is limited.
package skills

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
)

// The limits of one skill.
const (
	MaxArchiveBytes   = 64 << 20
	MaxExtractedBytes = 256 << 20
	MaxEntries        = 10_000
)

const (
	skillsDir = "skills"
	// markerFile distinguishes a directory that Install created from one that the user created.
	markerFile = ".executord-skill"
)

// Install extracts a zip or tar archive, compressed or not, to skills/name. It installs the whole
// skill or nothing, and replaces only a directory that an earlier Install created.
func Install(workspace *os.Root, name string, data []byte) error {
	if !fs.ValidPath(name) || name == "." || strings.Contains(name, "/") {
		return fmt.Errorf("the skill name %q is not a valid directory name", name)
	}
	if len(data) > MaxArchiveBytes {
		return fmt.Errorf("the archive is larger than %d MiB", MaxArchiveBytes>>20)
	}
	target, stagingDir := path.Join(skillsDir, name), path.Join(skillsDir, ".unpacking-"+rand.Text())
	if err := workspace.MkdirAll(stagingDir, 0o775); err != nil {
		return err
	}
	defer workspace.RemoveAll(stagingDir) //nolint:errcheck // a failure only leaves a hidden directory
	u := extractor{root: workspace, stagingDir: stagingDir, topLevelNames: map[string]bool{}}
	if err := u.extractArchive(data); err != nil {
		return err
	}
	if err := workspace.WriteFile(path.Join(u.findSkillRoot(), markerFile), nil, 0o644); err != nil {
		return err
	}
	if err := Remove(workspace, name); err != nil {
		return err
	}
	if _, err := workspace.Lstat(target); err == nil {
		return fmt.Errorf("%s already exists in the workspace and was not replaced", target)
	}
	return workspace.Rename(u.findSkillRoot(), target)
}

// Remove deletes skills/name if Install created it.
func Remove(workspace *os.Root, name string) error {
	if _, err := workspace.Lstat(path.Join(skillsDir, name, markerFile)); err != nil {
		return nil
	}
	return workspace.RemoveAll(path.Join(skillsDir, name))
}

type extractor struct {
	root          *os.Root
	stagingDir    string
	topLevelNames map[string]bool // the first component of each file's path; "" for a top-level file
	entryCount    int
	bytesWritten  int64
}

// findSkillRoot returns the archive's single top-level directory if it has one, and otherwise stagingDir.
func (u *extractor) findSkillRoot() string {
	for name := range u.topLevelNames {
		if len(u.topLevelNames) == 1 {
			return path.Join(u.stagingDir, name)
		}
	}
	return u.stagingDir
}

func (u *extractor) extractArchive(data []byte) error {
	switch reader := bytes.NewReader(data); {
	case bytes.HasPrefix(data, []byte("PK")):
		return u.extractZip(reader)
	case bytes.HasPrefix(data, []byte("\x1f\x8b")):
		decompressed, err := gzip.NewReader(reader)
		if err != nil {
			return err
		}
		return u.extractTar(decompressed)
	case bytes.HasPrefix(data, []byte("BZh")):
		return u.extractTar(bzip2.NewReader(reader))
	default:
		return u.extractTar(reader)
	}
}

func (u *extractor) extractZip(reader *bytes.Reader) error {
	archive, err := zip.NewReader(reader, reader.Size())
	if err != nil {
		return err
	}
	for _, file := range archive.File {
		body, err := file.Open()
		if err != nil {
			return err
		}
		if err := errors.Join(u.extractEntry(file.Name, file.Mode(), body), body.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (u *extractor) extractTar(reader io.Reader) error {
	// This limit covers skipped entries, whose bytes extractEntry does not count.
	archive := tar.NewReader(io.LimitReader(reader, 2*MaxExtractedBytes))
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("not a complete zip or tar archive: %w", err)
		}
		mode := header.FileInfo().Mode()
		if header.Typeflag == tar.TypeLink || header.Typeflag == tar.TypeXGlobalHeader {
			mode |= fs.ModeIrregular
		}
		if err := u.extractEntry(header.Name, mode, archive); err != nil {
			return err
		}
	}
}

// extractEntry writes one entry. It creates only regular files and their parent directories.
func (u *extractor) extractEntry(name string, mode fs.FileMode, body io.Reader) error {
	u.entryCount++
	if u.entryCount > MaxEntries {
		return fmt.Errorf("the archive has more than %d entries", MaxEntries)
	}
	cleanPath := path.Clean(name)
	if !fs.ValidPath(cleanPath) {
		return fmt.Errorf("the archive entry %q has a path outside the archive", name)
	}
	top, _, isNested := strings.Cut(cleanPath, "/")
	if !mode.IsRegular() || top == "__MACOSX" {
		return nil
	}
	if !isNested {
		top = ""
	}
	u.topLevelNames[top] = true
	target := path.Join(u.stagingDir, cleanPath)
	if err := u.root.MkdirAll(path.Dir(target), 0o775); err != nil {
		return err
	}
	permissions := fs.FileMode(0o664)
	if mode&0o111 != 0 {
		permissions = 0o775
	}
	file, err := u.root.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, permissions)
	if err != nil {
		return err
	}
	n, err := io.Copy(file, io.LimitReader(body, MaxExtractedBytes-u.bytesWritten+1))
	u.bytesWritten += n
	if u.bytesWritten > MaxExtractedBytes {
		err = fmt.Errorf("the extracted archive is larger than %d MiB", MaxExtractedBytes>>20)
	}
	return errors.Join(err, file.Close())
}
