package launch

import (
	"path/filepath"
	"slices"

	"github.com/executord/executord/executor/host/settings"
	"github.com/executord/executord/mcpbridge/config"
)

// storageWords occur in the name of a variable or flag whose value is a server's data file.
var storageWords = []string{"memory", "data", "db", "database", "store", "storage"}

// findSiblingDataFiles returns the JSON files that the local config's other entries name as their storage, as in
// MEMORY_FILE_PATH, except those that this entry names too. Any other JSON file may be a manifest, and counts as code.
func (s *server) findSiblingDataFiles() (paths []string) {
	for _, sibling := range s.settings.Servers {
		if sibling.Local {
			paths = append(paths, findNamedJSONFiles(sibling, isStorageName)...)
		}
	}
	ownPaths := findNamedJSONFiles(s.serverPolicy, func(string) bool { return true })
	return slices.DeleteFunc(paths, func(path string) bool {
		return slices.Contains(ownPaths, path) || slices.Contains(projectFiles, filepath.Base(path))
	})
}

func isStorageName(name string) bool {
	return slices.ContainsFunc(config.SplitWords(name), func(word string) bool { return slices.Contains(storageWords, word) })
}

// findNamedJSONFiles returns the JSON files in the variables and flags whose names satisfy matchesName.
// The last path component is not resolved, since a child can replace it with a symlink to code.
func findNamedJSONFiles(serverPolicy *settings.ServerPolicy, matchesName func(string) bool) (paths []string) {
	for _, options := range []map[string]string{serverPolicy.Env, settings.ParseFlags(serverPolicy.Args)} {
		for name, value := range options {
			if filepath.Ext(value) != ".json" || !matchesName(name) {
				continue
			}
			if filepath.IsAbs(value) || filepath.IsAbs(serverPolicy.Dir) {
				path := makeAbsolute(serverPolicy.Dir, value)
				paths = append(paths, filepath.Join(resolvePath(filepath.Dir(path)), filepath.Base(path)))
			}
		}
	}
	return paths
}
