package settings

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/executord/executord/mcpbridge/config/document"
)

// Source loads and reloads the operator's settings. It is not safe for concurrent use.
type Source struct {
	// Path names the file. If it is empty, Locate selects one, and Path is set once that file is in effect.
	Path string
	// SandboxMode, if set, replaces the file's sandbox.mode.
	SandboxMode SandboxMode

	data []byte // the content of the file that is in effect
}

// Load returns the file's settings, or the defaults if there is no file.
func (s *Source) Load() (loaded *Settings, err error) {
	err = s.Reload(func(parsed *Settings) error {
		loaded = parsed
		return nil
	})
	return loaded, err
}

// Reload reads the file again and passes its settings to apply. It fails without calling apply if the file
// was deleted, emptied or truncated since it last took effect, because that would lift its restrictions.
func (s *Source) Reload(apply func(*Settings) error) error {
	path := cmp.Or(s.Path, Locate())
	if path == "" {
		defaults := Default()
		defaults.Sandbox.Mode = cmp.Or(s.SandboxMode, defaults.Sandbox.Mode)
		return apply(defaults)
	}
	data, err := readFile(path)
	if err != nil {
		return err
	}
	if err := checkNotTruncated(path, s.data, data); err != nil {
		return err
	}
	parsed, err := parse(path, data, s.SandboxMode)
	if err == nil {
		err = apply(parsed)
	}
	if err == nil {
		s.Path, s.data = parsed.Path, data
	}
	return err
}

func readFile(path string) ([]byte, error) {
	data, err := document.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the settings: %w; check --settings or EXECUTORD_SETTINGS", err)
	}
	return data, nil
}

// checkNotTruncated returns an error if previous has content, and next has none or only the start of previous.
func checkNotTruncated(path string, previous, next []byte) error {
	if hasContent(previous) && !hasContent(next) {
		return fmt.Errorf("%s has no settings left, which would lift every restriction; restore it, or write {} to select the defaults", path)
	}
	if removed, isPrefix := bytes.CutPrefix(previous, next); isPrefix && hasContent(removed) {
		return fmt.Errorf("%s is the previous file without its last %d bytes, as after an incomplete write; "+
			"restore it or, if the removal is intended, add a comment line at its end", path, len(removed))
	}
	return nil
}

// hasContent reports whether data has a line that is not blank, a comment or a YAML document marker.
func hasContent(data []byte) bool {
	for line := range bytes.Lines(bytes.TrimPrefix(data, []byte("\ufeff"))) {
		line, _, _ = bytes.Cut(line, []byte("#"))
		line, _, _ = bytes.Cut(line, []byte("//"))
		if len(bytes.Trim(line, " \t\r\n-.")) > 0 {
			return true
		}
	}
	return false
}
