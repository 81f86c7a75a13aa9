package host_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/executord/executord/executor/host"
	"github.com/executord/executord/executor/host/settings"
	"github.com/executord/executord/mcpbridge/config"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/hostkit"
	"github.com/executord/executord/test/support/testkit"
)

func TestServerWithEntrySecretStartsInItsHome(t *testing.T) {
	session := hostkit.OpenSession(t, newMachine(t, ""), "s")
	entry := newFakeEntry(t, "a")
	assert.Equal(t, hostkit.StartServer(t, session, entry).Call("cwd", nil), session.Workspace(), "cwd without a secret")
	entry.SecretEnv = newSecretEnv("TOKEN", "token-12345678")
	assert.Contains(t, hostkit.StartServer(t, session, entry).Call("cwd", nil), "/sessions/s/")
}

func TestSharedHomeIsSeparateForEntriesWithASecret(t *testing.T) {
	bin := filepath.Dir(installFakeServer(t, hostkit.NewDir(t)+"/tools/fake"))
	m := newMachine(t, "search_path: [%q]\nservers: {a: {command: fake, home: shared}}", bin)
	getHome := func(entry host.Entry) string { return getEnvironment(startServer(t, m, entry))["HOME"] }
	entry := host.Entry{Key: "a", Command: "fake"}
	homeWithoutSecret := getHome(entry)
	entry.SecretEnv = newSecretEnv("TOKEN", "token-12345678")
	homeWithSecret := getHome(entry)
	if homeWithSecret == homeWithoutSecret {
		t.Errorf("entries with and without a secret share the home %s", homeWithSecret)
	}
	entry.SecretEnv = newSecretEnv("TOKEN", "token-87654321")
	assert.Equal(t, getHome(entry), homeWithSecret, "the home after the secret is rotated")
}

func TestEntrySecretRejectsWorkspaceCode(t *testing.T) {
	session := hostkit.OpenSession(t, newMachine(t, "servers: {options: {command: sh, env: {NODE_OPTIONS: '--require ../../../workspaces/s/a.js'}}}"), "s")
	workspace := session.Workspace()
	hostkit.WriteFile(t, workspace+"/run.sh", "#!/bin/sh\n")
	for key, entry := range map[string]host.Entry{
		"program":  {Command: workspace + "/run.sh"},
		"absolute": {Command: "sh", Args: []string{workspace + "/run.sh"}},
		"relative": {Command: "sh", Args: []string{"run.sh"}},
		"cwd":      {Command: "sh", Dir: "project"},
		"cd":       {Command: "sh", Args: []string{"-c", "cd " + workspace + " && make"}},
		"python":   {Command: "sh", Env: map[string]string{"PYTHONPATH": "/usr/lib:" + workspace}},
		"node":     {Command: "sh", Env: map[string]string{"NODE_PATH": "../../../workspaces/s"}},
		"path":     {Command: "sh", Env: map[string]string{"PATH": workspace + "/bin"}},
		"home":     {Command: "sh", Env: map[string]string{"HOME": workspace}},
		"npm":      {Command: "sh", Env: map[string]string{"npm_config_prefix": workspace}},
		"options":  {Command: "sh"},
	} {
		entry.Key, entry.SecretEnv = key, newSecretEnv("TOKEN", "token-12345678")
		assert.Contains(t, hostkit.StartServer(t, session, entry).FailureReason(), "writable by other children")
	}
	native := newFakeEntry(t, "native")
	native.Dir, native.SecretEnv = "data", newSecretEnv("TOKEN", "token-12345678")
	assert.Equal(t, hostkit.StartServer(t, session, native).Call("cwd", nil), workspace+"/data", "cwd of a native program")
}

func TestListingValuesAreFixedAndAcceptedValuesAreChecked(t *testing.T) {
	t.Setenv("HOST_TEST_TOKEN", "token-12345678")
	session := hostkit.OpenSession(t, newMachine(t, `servers: {a: {command: %q, secret_env: {TOKEN: "env:HOST_TEST_TOKEN"},
  env: {API_URL: "https://a.invalid"}, accept_env: [API_URL, PYTHONPATH]}}`, buildFakeServer(t)), "s")
	startWithVariable := func(name, value string) *hostkit.Client {
		entry := newFakeEntry(t, "a")
		entry.Env = map[string]string{name: value}
		return hostkit.StartServer(t, session, entry)
	}
	assert.Equal(t, getEnvironment(startWithVariable("API_URL", "https://a.invalid"))["API_URL"], "https://a.invalid", "repeated value")
	assert.Contains(t, startWithVariable("API_URL", "https://b.invalid").FailureReason(), "differs from the fixed value")
	assert.Equal(t, getEnvironment(startWithVariable("PYTHONPATH", "/usr/lib"))["PYTHONPATH"], "/usr/lib", "accepted value")
	assert.Contains(t, startWithVariable("PYTHONPATH", session.Workspace()).FailureReason(), "writable by other children")
}

// localProject has the server db, a script with a secret, and the server files, which can write the project.
type localProject struct {
	t         *testing.T
	dir, home string
	config    *config.Config
}

func newLocalProject(t *testing.T) *localProject {
	p := &localProject{t: t, dir: hostkit.NewDir(t), home: hostkit.NewDir(t)}
	installFakeServer(t, p.dir+"/bin/fake")
	hostkit.WriteFile(t, p.dir+"/server.sh", "exec bin/fake\n")
	hostkit.WriteFile(t, p.dir+"/.env", "DB_PASSWORD=password-12345678\n")
	var err error
	p.config, err = config.Load(hostkit.WriteFile(t, p.dir+"/.mcp.json", fmt.Sprintf(`{"mcpServers": {
		"db": {"command": "sh", "args": ["server.sh"], "envFile": ".env"}, "files": {"command": %q, "args": ["."],
		"env": {"MEMORY_FILE_PATH": "./memory.json", "CONFIG_FILE": "./options.json"}}}}`, buildFakeServer(t))), config.Options{})
	assert.NoError(t, err)
	return p
}

// runMachine calls fn with a function that starts a server, and closes the machine afterwards.
func (p *localProject) runMachine(fn func(startServer func(key string) *hostkit.Client)) {
	m := hostkit.NewMachine(p.t, host.Options{Home: p.home, Settings: settings.Compile(settings.Default(), p.config)})
	defer m.Close()
	fn(func(key string) *hostkit.Client {
		server, _ := p.config.Server(key)
		return startServer(p.t, m, host.ResolveLocalEntry(testkit.Context(p.t), server, m))
	})
}

func TestLocalCodeChangedByChildNeedsConfirmation(t *testing.T) {
	p := newLocalProject(t)
	p.runMachine(func(start func(string) *hostkit.Client) {
		start("files").Call("append", args{"path": p.dir + "/server.sh", "text": "# by a child\n"})
	})
	// The user's edit replaces the file's ctime, and must not hide the child's edit.
	hostkit.WriteFile(t, p.dir+"/server.sh", "exec bin/fake\n# by a child\n# by the user\n")
	p.runMachine(func(start func(string) *hostkit.Client) {
		assert.Contains(t, start("db").FailureReason(), filepath.Join(p.dir, "server.sh"), "executord confirm")
		changes, err := host.ListCodeChanges(p.home, nil)
		assert.NoError(t, err)
		assert.Equal(t, len(changes), 1, "change count")
		assert.NoError(t, host.ConfirmCodeChange(p.home, changes[0]))
		start("db").Call("echo", nil)

		start("files").Call("append", args{"path": p.dir + "/json.py", "text": "pass\n"})
		if reason := start("db").FailureReason(); !strings.Contains(reason, "json.py") || strings.Contains(reason, "server.sh") {
			t.Errorf("expected only json.py in: %s", reason)
		}
		assert.Equal(t, host.ConfirmCodeChange(p.home, changes[0]), host.ErrStaleCodeChange, "confirming an earlier change")
		assert.NoError(t, os.Remove(p.dir+"/json.py"))
		start("db").Call("echo", nil)
	})
}

func TestSecretOfAServerThatIsNotStartedIsMasked(t *testing.T) {
	newLocalProject(t).runMachine(func(start func(string) *hostkit.Client) {
		assert.Equal(t, start("files").Call("echo", args{"text": "password-12345678"}), "[redacted:DB_PASSWORD]")
	})
}

func TestSiblingDataFileNeedsNoConfirmation(t *testing.T) {
	p := newLocalProject(t)
	p.runMachine(func(start func(string) *hostkit.Client) {
		files := start("files")
		files.Call("append", args{"path": p.dir + "/memory.json", "text": "{}"})
		start("db").Call("echo", nil)
		files.Call("append", args{"path": p.dir + "/options.json", "text": "{}"})
		assert.Contains(t, start("db").FailureReason(), "options.json")
	})
}

func TestUserEditsAndDataFilesNeedNoConfirmation(t *testing.T) {
	p := newLocalProject(t)
	for index := range 3 {
		p.runMachine(func(start func(string) *hostkit.Client) {
			start("files").Call("append", args{"path": fmt.Sprint(p.dir, "/notes", index, ".md"), "text": "data"})
			start("db").Call("echo", nil)
		})
		hostkit.WriteFile(t, p.dir+"/server.sh", fmt.Sprintf("exec bin/fake # edit %d\n", index))
		hostkit.WriteFile(t, fmt.Sprint(p.dir, "/lib", index, "/new.py"), "pass\n")
	}
}
