package host_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/executord/executord/executor/host"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/hostkit"
	"github.com/executord/executord/test/support/testkit"
)

func TestNewFailsWithoutSandboxTier(t *testing.T) {
	hostkit.DisableSandboxTiers(t)
	_, err := host.New(testkit.Context(t), host.Options{Home: hostkit.NewDir(t)})
	if !errors.Is(err, host.ErrNoIsolation) {
		t.Fatalf("got %v", err)
	}
	assert.Contains(t, err.Error(), "namespaces: ", "landlock: the kernel has no Landlock", "uid: ", "--sandbox off", "sandbox.mode: off")

	unconfinedMachine := hostkit.NewMachine(t, host.Options{Settings: hostkit.LoadSettings(t, "sandbox: {mode: off}")})
	if err := unconfinedMachine.Reload(hostkit.LoadSettings(t, "")); !errors.Is(err, host.ErrNoIsolation) || !unconfinedMachine.Sandbox().Off {
		t.Errorf("a reload that wants the sandbox gave %v", err)
	}
}

func TestPluginCredentialFilesAreHidden(t *testing.T) {
	home := hostkit.NewDir(t)
	var hiddenPaths []string
	for _, name := range []string{".vault-token", ".aws/credentials", "client.pem", "web-identity"} {
		hiddenPaths = append(hiddenPaths, hostkit.WriteFile(t, home+"/"+name, "x"))
	}
	t.Setenv("HOME", home)
	t.Setenv("VAULT_CLIENT_KEY", hiddenPaths[2])
	m := newMachine(t, `sandbox: {read: [%q]}
secrets: {sec_aaaaaaaaaaaaaaaaaaaaaaaaaa: "vault:secret/a#b"}
plugins: {aws: {env: {AWS_WEB_IDENTITY_TOKEN_FILE: %q}}}`, home, hiddenPaths[3])
	requireSandbox(t, m)
	publicFile := hostkit.WriteFile(t, home+"/.aws/config", "")
	client := startServer(t, m, newFakeEntry(t, "a"))
	if !canRead(client, publicFile) {
		t.Fatal("the grant does not work")
	}
	for _, path := range hiddenPaths {
		if canRead(client, path) {
			t.Errorf("%s is readable", path)
		}
	}
}

func TestSymlinkInWritableDirectoryAddsNoGrant(t *testing.T) {
	shared, outsidePath := hostkit.NewDir(t), hostkit.NewDir(t)
	hostkit.WriteFile(t, outsidePath+"/file", "x")
	assert.NoError(t, os.Symlink(outsidePath, shared+"/docs"))
	globalSettings := fmt.Sprintf("sandbox: {read: [%q]}\n", shared+"/docs")
	for settings, expected := range map[string]bool{
		globalSettings: true,
		globalSettings + fmt.Sprintf("servers: {writer: {command: x, sandbox: {write: [%q]}}}", shared): false,
	} {
		m := newMachine(t, "%s", settings)
		requireSandbox(t, m)
		if canRead(startServer(t, m, newFakeEntry(t, "a")), outsidePath+"/file") != expected {
			t.Errorf("the file should be readable: %v, under %s", expected, settings)
		}
	}
}

func TestContainerEngineErrorRedactsSecrets(t *testing.T) {
	reason := startServer(t, newMachine(t, ""), host.Entry{Key: "db", Command: "docker", SecretEnv: newSecretEnv("KEY", "leak-assigned"),
		Args: []string{
			"run", "-e", "API_TOKEN=leak-variable", "image", "--password", "leak-flag", "postgres://app:leak-url@db/app", "leak-assigned",
		}}).FailureReason()
	assert.Contains(t, reason, "container engine", `"API_TOKEN=[redacted:API_TOKEN]", "image"`)
	if strings.Contains(reason, "leak-") {
		t.Errorf("a secret is in: %s", reason)
	}
}
