package workspace

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/executord/executord/test/support/assert"
)

const day = 24 * time.Hour

func newStoreWithRetention(t *testing.T, home string, keep time.Duration, settingsPath string) *Store {
	t.Helper()
	store := newStore(t, home)
	store.SetRetention(Retention{keep, settingsPath})
	return store
}

// createClosedWorkspace creates the session "s" with one nested file, last used age ago, and returns the file's path.
func createClosedWorkspace(t *testing.T, store *Store, age time.Duration) string {
	t.Helper()
	w := assert.Must(store.Open("s"))
	path := w.Dir() + "/src/file"
	assert.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600), w.Close())
	setTreeAge(t, w.Dir(), age)
	return path
}

func setTreeAge(t *testing.T, root string, age time.Duration) {
	t.Helper()
	assert.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return err
		}
		return os.Chtimes(path, time.Time{}, time.Now().Add(-age))
	}))
}

func collectRemovals(t *testing.T, store *Store) (removals []Removal) {
	t.Helper()
	assert.NoError(t, store.Sweep(func(removal Removal) { removals = append(removals, removal) }))
	return removals
}

func TestOnlyRecordingSettingsShortenRetention(t *testing.T) {
	for name, c := range map[string]struct {
		recordedKeep time.Duration
		sweeper      Retention
		isRemoved    bool
	}{
		"shorter in other settings":       {90 * day, Retention{week, "/other"}, false},
		"shorter in the defaults":         {90 * day, Retention{week, ""}, false},
		"never, and other settings":       {KeepForever, Retention{time.Second, "/other"}, false},
		"longer in other settings":        {week, Retention{KeepForever, "/other"}, false},
		"lengthened in the same settings": {week, Retention{90 * day, "/daemon"}, false},
		"shortened in the same settings":  {KeepForever, Retention{week, "/daemon"}, true},
		"expired under both":              {week, Retention{week, "/other"}, true},
	} {
		home := t.TempDir()
		path := createClosedWorkspace(t, newStoreWithRetention(t, home, c.recordedKeep, "/daemon"), 8*day)
		sweeper := newStoreWithRetention(t, home, c.sweeper.Keep, c.sweeper.SettingsPath)
		isReported := len(collectRemovals(t, sweeper)) == 1
		assert.Equal(t, []bool{!pathExists(path), isReported, !pathExists(sweeper.getRecordPath("s"))}, []bool{c.isRemoved, c.isRemoved, c.isRemoved}, name)
	}
}

func TestLengthenedRetentionBindsOtherSettings(t *testing.T) {
	home := t.TempDir()
	path := createClosedWorkspace(t, newStoreWithRetention(t, home, week, "/daemon"), 8*day)
	collectRemovals(t, newStoreWithRetention(t, home, 90*day, "/daemon"))
	other := newStoreWithRetention(t, home, week, "/other")
	collectRemovals(t, other)
	assert.Equal(t, pathExists(path), true, "after a sweep with other settings")

	createClosedWorkspace(t, other, 8*day)
	collectRemovals(t, other)
	assert.Equal(t, pathExists(path), true, "after a session with other settings")
}

func TestExpiryCountsFromNewestFile(t *testing.T) {
	store := newStore(t, t.TempDir())
	path := createClosedWorkspace(t, store, 8*day)
	setTreeAge(t, path, day)
	assert.Equal(t, len(collectRemovals(t, store)), 0, "with a file edited yesterday")

	setTreeAge(t, store.workspacesDir, 8*day)
	setTreeAge(t, path, -1000*day)
	removals := collectRemovals(t, store)
	assert.Equal(t, len(removals), 1, "with a modification time in the future")
	assert.Equal(t, removals[0].Paths, []string{store.workspacesDir + "/s"})
}

func TestWorkspaceWithoutValidRecordIsKept(t *testing.T) {
	for _, record := range []string{"", `{"version":1,"ke`, `{"version":2,"keep":"1s"}`, `{"version":1,"keep":"soon"}`, `{}`} {
		store := newStore(t, t.TempDir())
		path := createClosedWorkspace(t, store, 100*day)
		assert.NoError(t, os.Remove(store.getRecordPath("s")))
		assert.Equal(t, store.CountUnrecorded(), 1)
		if record != "" {
			assert.NoError(t, os.WriteFile(store.getRecordPath("s"), []byte(record), 0o600))
		}
		collectRemovals(t, store)
		assert.Equal(t, pathExists(path), true, record)
	}
}
