package testkit

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/executord/executord/test/support/assert"
)

// NPM returns a directory whose node_modules contains the packages pinned in test/support/testkit/npm.
func NPM(t testing.TB) string {
	t.Helper()
	manifest, err := os.ReadFile(filepath.Join(Root(t), "test", "support", "testkit", "npm", "package.json"))
	assert.NoError(t, err)
	dir := createCacheDir(t, "npm", string(manifest))
	const install = `[ -e installed ] ||
		{ printf %s "$2" > package.json && "$1" install --ignore-scripts --no-audit --no-fund && touch installed; }`
	assert.NoError(t, runWithLock(dir+".lock", dir, nil, "sh", "-c", install, "sh", Tool(t, "npm"), string(manifest)))
	return dir
}

// RegistryEnv returns the variables with which a child reaches this machine's npm registry. The child
// also needs read access to the file that NODE_EXTRA_CA_CERTS names, if it is set.
func RegistryEnv(t testing.TB) map[string]string {
	t.Helper()
	registry, err := exec.Command(Tool(t, "npm"), "config", "get", "registry").Output()
	assert.NoError(t, err)
	env := map[string]string{"npm_config_registry": strings.TrimSpace(string(registry))}
	for _, name := range []string{"HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy", "NODE_EXTRA_CA_CERTS"} {
		if value := os.Getenv(name); value != "" {
			env[name] = value
		}
	}
	return env
}
