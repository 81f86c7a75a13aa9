// Package firstowner assigns a stored resource permanently to the first owner that asks for it, across processes.
package firstowner

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const recordVersion = 1

type record struct {
	Version int    `json:"version"`
	Owner   string `json:"owner"`
}

// Claim creates the record at path for owner unless it exists, and reports whether the record names owner.
// A record that this version cannot parse belongs to another owner.
func Claim(path, owner string) (bool, error) {
	expected := record{recordVersion, owner}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = createRecord(path, expected); err == nil || errors.Is(err, fs.ErrExist) {
			data, err = os.ReadFile(path)
		}
	}
	if err != nil {
		return false, fmt.Errorf("record the owner in %s: %w", path, err)
	}
	var stored record
	return json.Unmarshal(data, &stored) == nil && stored == expected, nil
}

// createRecord creates path atomically with its whole content, or returns fs.ErrExist.
func createRecord(path string, content record) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	temp, err := os.CreateTemp(filepath.Dir(path), ".owner-")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	if err := errors.Join(json.MarshalWrite(temp, content), temp.Sync(), temp.Close()); err != nil {
		return err
	}
	return os.Link(temp.Name(), path)
}
