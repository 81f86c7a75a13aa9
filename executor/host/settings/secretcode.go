package settings

import (
	"maps"

	"github.com/executord/executord/secrets"
)

// HasLocalSecret reports whether s is compiled from a local config's stdio entry that has a secret.
func (s *ServerPolicy) HasLocalSecret() bool {
	return s.Local && s.source.Stdio != nil && len(s.source.Stdio.SecretEnv)+len(s.Masked) > 0
}

// ListLocalSecrets returns by name the secrets in the variables and arguments of the local config's stdio entry
// that s is compiled from, except those that need a fetch.
func (s *ServerPolicy) ListLocalSecrets() map[string]secrets.Value {
	if !s.HasLocalSecret() {
		return nil
	}
	values := map[string]secrets.Value{}
	maps.Copy(values, s.Masked)
	for name, secret := range s.source.Stdio.SecretEnv {
		if secret.ID == "" {
			values[name] = secret.Value
		}
	}
	return values
}

// FindProjectPaths returns the project and the node_modules directories from which the script at path can load code.
func FindProjectPaths(path string) []string { return findProgramPaths(path) }
