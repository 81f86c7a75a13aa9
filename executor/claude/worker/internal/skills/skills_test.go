package skills

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"
	"testing/fstest"
)

// FuzzInstall checks that Install creates a complete skill of regular files, or nothing.
func FuzzInstall(f *testing.F) {
	files := fstest.MapFS{"top/SKILL.md": {Data: []byte("text")}, "top/link": {Data: []byte("../../.."), Mode: fs.ModeSymlink}}
	var zipData, tarData bytes.Buffer
	z, r := zip.NewWriter(&zipData), tar.NewWriter(&tarData)
	_, err := z.Create("../outside")
	if err := errors.Join(err, z.Close(), r.AddFS(files), r.Close()); err != nil {
		f.Fatal(err)
	}
	f.Add(zipData.Bytes())
	f.Add(tarData.Bytes())
	f.Fuzz(func(t *testing.T, archive []byte) {
		workspace, err := os.OpenRoot(t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		defer workspace.Close()
		installed := Install(workspace, "one", archive) == nil
		if _, err := workspace.Stat("skills/one/" + markerFile); installed && err != nil {
			t.Error(err)
		}
		_ = fs.WalkDir(workspace.FS(), ".", func(name string, entry fs.DirEntry, _ error) error {
			inSkill := installed && strings.HasPrefix(name+"/", "skills/one/") && (entry.IsDir() || entry.Type().IsRegular())
			if !inSkill && name != "." && name != "skills" {
				t.Errorf("unexpected path %q in the workspace", name)
			}
			return nil
		})
	})
}
