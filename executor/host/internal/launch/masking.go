package launch

import (
	"maps"
	"slices"
	"strings"

	"github.com/executord/executord/mcpbridge/config"
	"github.com/executord/executord/secrets"
)

// MaskLocalSecrets adds the strong secrets of a local config's stdio servers to a session's redactor.
// A session that starts only some of the servers, as under `call`, can still read the others' secrets from a file.
func (r *Rules) MaskLocalSecrets(redactor *secrets.Redactor) {
	for _, key := range slices.Sorted(maps.Keys(r.settings.Servers)) {
		values := r.settings.Servers[key].ListLocalSecrets()
		for _, name := range slices.Sorted(maps.Keys(values)) {
			redactor.NewScope().Add(name, values[name])
		}
	}
}

// maskPolicyValues adds the secrets in the server policy's arguments and URL to the redactor. A variable
// that a listing expands is a secret only by its name, its value or its position, as in a config.
func (s *server) maskPolicyValues() {
	policy := s.serverPolicy
	if len(policy.Masked) == 0 {
		return
	}
	texts := append(slices.Clone(policy.Args), "", policy.URL)
	plainText, maskedText := strings.Join(texts, " "), strings.Join(config.MaskArgs(texts), " ")
	for name, value := range policy.Masked {
		text := value.Reveal()
		if policy.Local || config.IsSecretVariable(name, text) || strings.Count(maskedText, text) < strings.Count(plainText, text) {
			s.sessionEnv.Redactor.Add(name, value)
		}
	}
}
