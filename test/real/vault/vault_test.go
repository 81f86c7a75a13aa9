//go:build real

// Package vault_test runs the vault plugin against a real "vault server -dev".
package vault_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/vault/api"

	"github.com/executord/executord/secrets"
	"github.com/executord/executord/secrets/plugin"
	"github.com/executord/executord/secrets/secretstest"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

const rootToken = "root-token-of-the-test"

type vaultServer struct{ *api.Client }

func startServer(t *testing.T) vaultServer {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "VAULT_") || strings.HasPrefix(name, "BAO_") {
			t.Setenv(name, "")
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	assert.NoError(t, err)
	address := listener.Addr().String()
	listener.Close()
	cmd := exec.CommandContext(t.Context(), testkit.Tool(t, "vault"), "server", "-dev", "-dev-no-store-token",
		"-dev-root-token-id="+rootToken, "-dev-listen-address="+address)
	// Without a bus address, a library in vault starts a dbus-daemon that outlives it.
	cmd.Env = []string{"HOME=" + t.TempDir(), "DBUS_SESSION_BUS_ADDRESS=unix:path=/dev/null"}
	assert.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	client, err := api.NewClient(&api.Config{Address: "http://" + address})
	assert.NoError(t, err)
	client.SetToken(rootToken)
	testkit.WaitUntil(t, "Vault's KV engine", func() bool {
		_, err := client.KVv2("secret").Put(t.Context(), "app",
			map[string]any{"token": "the value", "port": 8200, "set": map[string]int{"a": 1}})
		return err == nil
	})
	assert.NoError(t, client.Sys().Mount("team/old", &api.MountInput{Type: "kv", Options: map[string]string{"version": "1"}}))
	return vaultServer{client}
}

// newPluginResolver runs a plugin with an empty home directory. variables alternates names and values.
func newPluginResolver(t *testing.T, variables ...string) *secrets.Resolver {
	env := map[string]string{"HOME": t.TempDir()}
	for i := 0; i < len(variables); i += 2 {
		env[variables[i]] = variables[i+1]
	}
	config := plugin.Config{Path: testkit.Binary(t, "./cmd/executord-secrets-vault"), Env: env}
	manager := plugin.NewManager(plugin.Options{Plugins: map[string]plugin.Config{"vault": config}})
	t.Cleanup(func() { manager.Close() })
	return secrets.NewResolver(manager.Provider)
}

func (s vaultServer) newRootResolver(t *testing.T) *secrets.Resolver {
	return newPluginResolver(t, "VAULT_ADDR", s.Address(), "VAULT_TOKEN", rootToken)
}

func parseRef(t *testing.T, text string) secrets.Ref {
	ref, err := secrets.ParseRef("vault:" + text)
	assert.NoError(t, err)
	return ref
}

// assertGet checks that Get returns expected, or an error that contains expected.
func assertGet(t *testing.T, r *secrets.Resolver, text, expected string) {
	t.Helper()
	got, err := r.Get(testkit.Context(t), parseRef(t, text))
	if err == nil && got.Reveal() != expected ||
		err != nil && (!strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), rootToken)) {
		t.Errorf("%s = %q, %v; expected %q", text, got.Reveal(), err, expected)
	}
}

func TestVault(t *testing.T) {
	testkit.Binary(t, "./cmd/executord-secrets-vault")
	s := startServer(t)
	t.Run("KV version 1 conforms", func(t *testing.T) {
		s.runConformance(t, "team/old/", func(name string, data map[string]any) error { return s.KVv1("team/old").Put(t.Context(), name, data) })
	})
	t.Run("KV version 2 conforms", func(t *testing.T) {
		s.runConformance(t, "secret/", func(name string, data map[string]any) error {
			_, err := s.KVv2("secret").Put(t.Context(), name, data)
			return err
		})
	})
	t.Run("value types and invalid references", s.testValueTypesAndInvalidRefs)
	t.Run("deleted entry", s.testDeletedEntry)
	t.Run("two writers", s.testConcurrentWriters)
	t.Run("token file and least privilege", s.testTokenFile)
	t.Run("variables", s.testEnvironmentVariables)
}

func (s vaultServer) runConformance(t *testing.T, mount string, put func(string, map[string]any) error) {
	secretstest.Run(t, secretstest.Store{
		Provider: s.newRootResolver(t),
		Ref:      func(record, key string) secrets.Ref { return parseRef(t, mount+record+"#"+key) },
		Seed: func(t *testing.T, ref secrets.Ref, text string) {
			assert.NoError(t, put(strings.TrimPrefix(ref.Path, mount), map[string]any{ref.Key: text}))
		},
	})
}

func (s vaultServer) testValueTypesAndInvalidRefs(t *testing.T) {
	r := s.newRootResolver(t)
	assert.NoError(t, s.KVv1("team/old").Put(t.Context(), "app", map[string]any{"id": uint64(12345678901234567890)}))
	for _, text := range []string{"secret/app#new", "team/old/app#new"} {
		assert.NoError(t, r.Put(t.Context(), parseRef(t, text), secrets.NewValue("added")))
	}
	assertGet(t, r, "team/old/app#id", "12345678901234567890")
	assertGet(t, r, "/secret/app#port", "8200")
	assertGet(t, r, "secret/app#set", `{"a":1}`)
	assertGet(t, r, "secret/app", "name the field")
	assertGet(t, r, "secret/data/app#token", "no data/")
	assertGet(t, r, "sys/health#version", "not in a KV engine")
	assertGet(t, r, "nowhere/app#token", "mount exists")
}

func (s vaultServer) testDeletedEntry(t *testing.T) {
	r := s.newRootResolver(t)
	assert.NoError(t, r.Put(t.Context(), parseRef(t, "secret/gone#token"), secrets.NewValue("first")))
	assert.NoError(t, s.KVv2("secret").Delete(t.Context(), "gone"))
	assertGet(t, r, "secret/gone#token", "not found")
	assert.NoError(t, r.Put(t.Context(), parseRef(t, "secret/gone#token"), secrets.NewValue("second")))
	assertGet(t, r, "secret/gone#token", "second")
}

// Each write can conflict with at most the other plugin's four writes, so none exhausts its attempts.
func (s vaultServer) testConcurrentWriters(t *testing.T) {
	writers := []*secrets.Resolver{s.newRootResolver(t), s.newRootResolver(t)}
	for _, r := range writers {
		assertGet(t, r, "secret/app#token", "the value")
	}
	var wg sync.WaitGroup
	for i := range 8 {
		key := parseRef(t, fmt.Sprint("secret/contested#k", i))
		wg.Go(func() {
			if err := writers[i%2].Put(t.Context(), key, secrets.NewValue("written")); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	for i := range 8 {
		assertGet(t, writers[0], fmt.Sprint("secret/contested#k", i), "written")
	}
}

func (s vaultServer) testTokenFile(t *testing.T) {
	assert.NoError(t, s.Sys().PutPolicy("reader", `path "secret/data/app" { capabilities = ["read"] }`))
	reader, err := s.Auth().Token().Create(&api.TokenCreateRequest{Policies: []string{"reader"}, NoDefaultPolicy: true})
	assert.NoError(t, err)
	home := t.TempDir()
	file := filepath.Join(home, ".vault-token")
	r := newPluginResolver(t, "VAULT_ADDR", s.Address(), "VAULT_TOKEN_FILE", file)
	assertGet(t, r, "secret/app#token", "get the Vault token")
	assert.NoError(t, os.WriteFile(file, []byte("expired-token"), 0o600))
	assertGet(t, r, "secret/app#token", "permission denied")
	assert.NoError(t, os.WriteFile(file, []byte(reader.Auth.ClientToken+"\n"), 0o600))
	assertGet(t, r, "secret/app#token", "the value")
	assertGet(t, r, "secret/other#token", "permission denied")
	assertGet(t, newPluginResolver(t, "VAULT_ADDR", s.Address(), "HOME", home), "secret/app#token", "the value")
}

func (s vaultServer) testEnvironmentVariables(t *testing.T) {
	assertGet(t, newPluginResolver(t), "secret/app#token", "set VAULT_ADDR")
	assertGet(t, newPluginResolver(t, "BAO_ADDR", s.Address(), "BAO_TOKEN", rootToken), "secret/app#token", "the value")
	// Neither product's token is sent to the other's address.
	assertGet(t, newPluginResolver(t, "VAULT_ADDR", s.Address(), "BAO_TOKEN", rootToken), "secret/app#token", "permission denied")
	assertGet(t, newPluginResolver(t, "BAO_ADDR", s.Address(), "VAULT_TOKEN", rootToken), "secret/app#token", "permission denied")
	httpsAddress := strings.Replace(s.Address(), "http:", "https:", 1)
	assertGet(t, newPluginResolver(t, "VAULT_ADDR", httpsAddress, "VAULT_MAX_RETRIES", "0"), "secret/app#token", "cannot reach Vault")
}
