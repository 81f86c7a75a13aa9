package plugin

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/executord/executord/secrets"
)

// buildEnv returns a plugin's environment: the common variables that network clients need,
// those prefixed with its scheme (VAULT_* for vault), and extra.
func buildEnv(scheme string, extraEnv map[string]string) map[string]string {
	prefix := strings.ToUpper(strings.ReplaceAll(scheme, "-", "_")) + "_"
	env := map[string]string{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if isCommonVariable(name) || strings.HasPrefix(name, prefix) || scheme == "vault" && strings.HasPrefix(name, "BAO_") {
			env[name] = value
		}
	}
	maps.Copy(env, extraEnv)
	return env
}

func isCommonVariable(name string) bool {
	switch strings.ToUpper(name) {
	case "HOME", "PATH", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY":
		return true
	}
	return false
}

// CredentialFiles returns the paths where the plugin for scheme may store its
// credentials, so that a sandbox can hide them. extra is Config.Env.
func CredentialFiles(scheme string, extraEnv map[string]string) []string {
	env := buildEnv(scheme, extraEnv)
	var files []string
	for name, value := range env {
		baseName, isFile := strings.CutSuffix(name, "_FILE")
		if value != "" && (isFile && secrets.IsCredentialName(baseName) || strings.HasSuffix(name, "_CLIENT_KEY")) {
			if path, err := filepath.Abs(value); err == nil {
				files = append(files, path)
			}
		}
	}
	homeRelativePaths := map[string][]string{"vault": {".vault-token"}, "aws": {".aws/credentials", ".aws/sso"}}
	if home := env["HOME"]; home != "" {
		for _, name := range homeRelativePaths[scheme] {
			files = append(files, filepath.Join(home, name))
		}
	}
	slices.Sort(files)
	return files
}
