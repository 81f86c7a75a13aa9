package vault

import (
	"testing"

	"github.com/hashicorp/vault/api"

	"github.com/executord/executord/test/support/assert"
)

func TestResponseWrappingIsDisabled(t *testing.T) {
	t.Setenv(api.EnvVaultAddress, "http://127.0.0.1:1")
	t.Setenv(api.EnvVaultWrapTTL, "5m")
	client, err := newClient()
	assert.NoError(t, err)
	if ttl := client.NewRequest("GET", "/v1/secret/a").WrapTTL; ttl != "" {
		t.Errorf("a read asks for a wrapping token that lasts %s", ttl)
	}
}

// The rest is tested against a real server, in test/real/vault.
func TestDataPath(t *testing.T) {
	for _, c := range []struct{ mount, name, expected string }{
		{"secret/", "secret/notes", "secret/data/notes"},
		{"team/kv/", "team/kv/a/b", "team/kv/data/a/b"},
		{"namespace/secret/", "secret/notes", "secret/data/notes"},
		{"secret/", "secret", "secret/data"},
	} {
		if got := buildDataPath(c.mount, c.name); got != c.expected {
			t.Errorf("dataPath(%q, %q) = %q", c.mount, c.name, got)
		}
	}
}
