package workspace

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/executord/executord/test/support/assert"
)

func TestOnlyFirstOwnerAdoptsLegacyHome(t *testing.T) {
	store := newStore(t, t.TempDir())
	legacyHome := store.getSharedPath("legacy")
	assert.NoError(t, os.Mkdir(legacyHome, 0o700))
	for range 2 {
		assert.Equal(t, assert.Must(store.EnsureAdoptedHome("first", "legacy")), legacyHome)
		assert.Equal(t, assert.Must(store.EnsureAdoptedHome("second", "legacy")), store.getSharedPath("second"))
		assert.Equal(t, assert.Must(store.EnsureSharedHome("legacy")), legacyHome)
	}
	assert.Must(store.EnsureSharedHome("new"))
	assert.Equal(t, assert.Must(store.EnsureAdoptedHome("third", "new")), store.getSharedPath("third"), "a home that this version created")
}

func TestResumableHomeKeepsDataAndDropsDownloads(t *testing.T) {
	const packageFile = "/.npm/_npx/1/node_modules/server/index.js"
	for dataFile, keepsPackage := range map[string]bool{"/notes": false, "/.npm/_npx/1/node_modules/server/memory.jsonl": true} {
		store := newStore(t, t.TempDir())
		w := assert.Must(store.Open("s"))
		home := assert.Must(w.EnsureResumableHome("server"))
		assert.NoError(t, os.MkdirAll(filepath.Dir(home+packageFile), 0o700), os.WriteFile(home+packageFile, nil, 0o600))
		setTreeAge(t, home, time.Minute)
		w.MarkInstalled(home)
		assert.NoError(t, os.WriteFile(home+dataFile, nil, 0o600), w.Close())

		w = assert.Must(store.Open("s"))
		assert.Equal(t, assert.Must(w.EnsureResumableHome("server")), home)
		w.MarkInstalled(home)
		assert.NoError(t, w.Close())
		assert.Equal(t, []bool{pathExists(home + dataFile), pathExists(home + packageFile)}, []bool{true, keepsPackage}, dataFile)

		setTreeAge(t, filepath.Dir(home), 8*day)
		collectRemovals(t, store)
		assert.Equal(t, pathExists(home), false, "after expiry")
	}
}
