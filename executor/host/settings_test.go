package host_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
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

func TestServerPolicyAndAllowlistsRejectMismatchedEntries(t *testing.T) {
	m := newMachine(t, `
only_listed_servers: true
allow_commands: [%[1]q]
servers:
  a: {command: %[1]q, args: [-banner, hi], env: {FIXED: listed, NODE_OPTIONS: listed}, tools: [env]}
  shell: {command: sh}`, buildFakeServer(t))
	validEntry := newFakeEntry(t, "a", "-banner", "hi")
	validEntry.Env = map[string]string{"FIXED": "assigned", "OWN": "assigned", "NODE_OPTIONS": "listed"}
	client := startServer(t, m, validEntry)
	if got := fmt.Sprint(getEnvironment(client)); got != "map[FIXED:listed NODE_OPTIONS:listed OWN:assigned]" {
		t.Errorf("got %s", got)
	}
	if _, err := client.TryCall("echo", nil); err == nil {
		t.Error("a tool that is not listed was called")
	}
	for expected, entry := range map[string]host.Entry{
		"only_listed_servers": newFakeEntry(t, "unlisted"),
		"args differs":        newFakeEntry(t, "a"),
		"command differs":     {Key: "a", Command: "sh", Args: validEntry.Args},
		`cwd: "data"`:         {Key: "a", Command: validEntry.Command, Args: validEntry.Args, Dir: "data"},
		"type differs":        {Key: "a", Type: host.TypeHTTP, URL: "http://127.0.0.1:1"},
		"allow_commands":      {Key: "shell", Command: "sh"},
		"is denied":           {Key: "a", Command: validEntry.Command, Args: validEntry.Args, Env: map[string]string{"NODE_OPTIONS": "other"}},
	} {
		assert.Contains(t, startServer(t, m, entry).FailureReason(), expected)
	}
}

func TestEmptyAcceptEnvAcceptsNothing(t *testing.T) {
	entry := newFakeEntry(t, "a")
	entry.Env = map[string]string{"PYTHONPATH": "."}
	startServer(t, newMachine(t, "servers: {a: {command: %q}}", buildFakeServer(t)), entry).Call("echo", nil)
	_, err := startServer(t, newMachine(t, "servers: {a: {command: %q, accept_env: []}}", buildFakeServer(t)), entry).TryCall("echo", nil)
	if !strings.Contains(fmt.Sprint(err), "is not accepted") {
		t.Errorf("got %v", err)
	}
}

func TestURLPasswordInSettingsVariablesIsRedacted(t *testing.T) {
	m := newMachine(t, `
server_env: {HTTPS_PROXY: "http://me:proxy-12345678@proxy.invalid"}
servers: {a: {command: %q, env: {DB: "postgres://me:db-12345678@db.invalid/x"}}}`, buildFakeServer(t))
	const expected = "map[DB:postgres://me:[redacted:DB]@db.invalid/x HTTPS_PROXY:http://me:[redacted:HTTPS_PROXY]@proxy.invalid]"
	if got := fmt.Sprint(getEnvironment(startServer(t, m, newFakeEntry(t, "a")))); got != expected {
		t.Errorf("got %s", got)
	}
}

func TestEntryPathIsIgnoredForAllowlistedCommand(t *testing.T) {
	bin := filepath.Dir(installFakeServer(t, hostkit.NewDir(t)+"/tools/fake"))
	session := hostkit.OpenSession(t, newMachine(t, "search_path: [%q]\nallow_commands: [fake]", bin), "s")
	hostkit.WriteFile(t, session.Workspace()+"/fake", "#!/bin/sh\nexit 9\n")
	hostkit.StartServer(t, session, host.Entry{
		Key: "a", Command: "fake", Env: map[string]string{"PATH": session.Workspace()},
	}).Call("echo", nil)
}

func TestSettingsSecretIsInjectedAndRedacted(t *testing.T) {
	file := hostkit.WriteFile(t, hostkit.NewDir(t)+"/token", "first-12345678\n")
	m := newMachine(t, `servers: {a: {command: %q, secret_env: {TOKEN: "file:%s"}, accept_env: [LOG]}}`,
		buildFakeServer(t), file)
	entry := newFakeEntry(t, "a")
	entry.Env = map[string]string{"LOG": "debug"}
	client := startServer(t, m, entry)
	if got := fmt.Sprint(getEnvironment(client)); got != "map[LOG:debug TOKEN:[redacted:TOKEN]]" {
		t.Errorf("got %s", got)
	}
	if cwd := client.Call("cwd", nil); !strings.Contains(cwd, "/sessions/s0/") {
		t.Errorf("it runs in %s, not in its private home", cwd)
	}

	hostkit.WriteFile(t, file, "second-12345678\n")
	_, _ = client.TryCall("crash", args{"count": 1})
	client.Call("stderr", args{"text": "now $TOKEN"})
	if got := client.Call("echo", args{"text": "first-12345678 second-12345678"}); got != "[redacted:TOKEN] [redacted:TOKEN]" {
		t.Errorf("a restart should fetch the secret again, and both be masked: %q", got)
	}

	entry.Env = map[string]string{"HTTPS_PROXY": "http://elsewhere"}
	assert.Contains(t, startServer(t, m, entry).FailureReason(), `accept_env: ["LOG", "HTTPS_PROXY"]`)
	entry.Env, entry.SecretEnv = nil, newSecretEnv("TOKEN", "from the control plane")
	assert.Contains(t, startServer(t, m, entry).FailureReason(), "a secret that this machine's settings hold")
	assert.NoError(t, os.Remove(file))
	assert.Contains(t, startServer(t, m, newFakeEntry(t, "a")).FailureReason(), "TOKEN", "file:"+file)
}

func TestPrivilegedServerRejectsWritableCode(t *testing.T) {
	t.Setenv("HOST_TEST_TOKEN", "token-12345678")
	writableDir, readOnlyDir := hostkit.NewDir(t), hostkit.NewDir(t)
	installFakeServer(t, writableDir+"/fake")
	hostkit.WriteFile(t, writableDir+"/data.txt", "")
	assert.NoError(t, os.Symlink(buildFakeServer(t), writableDir+"/link"))
	assert.NoError(t, os.Symlink(writableDir+"/link", readOnlyDir+"/link"))
	const format = `search_path: [/usr/bin, /bin]
servers:
  other: {command: sh, sandbox: {write: [%q]}}
  a: {%s, secret_env: {TOKEN: "env:HOST_TEST_TOKEN"}}`
	startWithPolicy := func(serverPolicy string) *hostkit.Client {
		m := newMachine(t, format, writableDir, serverPolicy)
		a := m.Settings().Servers["a"]
		return startServer(t, m, host.Entry{Key: "a", Command: a.Command, Args: a.Args})
	}
	for _, serverPolicy := range []string{
		fmt.Sprintf("command: %q", writableDir+"/fake"),
		fmt.Sprintf("command: %q", readOnlyDir+"/link"),
		fmt.Sprintf("command: %q", hostkit.WriteFile(t, readOnlyDir+"/script", "#!"+writableDir+"/fake\n")),
		fmt.Sprintf("command: sh, args: [%q]", writableDir+"/not-yet"),
		fmt.Sprintf("command: sh, args: [-c, %q]", "true; exec "+writableDir+"/fake"),
		fmt.Sprintf("command: sh, args: [-c, make], cwd: %q", writableDir),
		fmt.Sprintf("command: %q, env: {PYTHONPATH: %q}", buildFakeServer(t), writableDir),
		fmt.Sprintf("command: %q, env: {GEM_PATH: %q}", buildFakeServer(t), writableDir),
		fmt.Sprintf("command: %q, args: [%q]", buildFakeServer(t), writableDir+"/plugin.tsx"),
	} {
		assert.Contains(t, startWithPolicy(serverPolicy).FailureReason(), writableDir+" is writable by other children")
	}
	startWithPolicy(fmt.Sprintf("command: %q, args: [%q, %q]", buildFakeServer(t), writableDir, writableDir+"/data.txt")).Call("echo", nil)
}

func TestSharedHomeOutlivesItsSession(t *testing.T) {
	bin := filepath.Dir(installFakeServer(t, hostkit.NewDir(t)+"/tools/fake"))
	m := newMachine(t, "search_path: [%q]\nservers: {shared: {command: fake, home: shared}}", bin)
	for key, expected := range map[string]string{"shared": "xx", "private": "x"} {
		var got string
		for range 2 {
			session := hostkit.OpenSession(t, m, "s")
			client := hostkit.StartServer(t, session, host.Entry{Key: key, Command: "fake"})
			file := args{"path": getEnvironment(client)["HOME"] + "/file", "text": "x"}
			client.Call("append", file)
			got = client.Call("read", file)
			session.Close()
		}
		if got != expected {
			t.Errorf("the %s home holds %q in the second session", key, got)
		}
	}
}

func TestSharedHomeChangesWhenPolicyAddsSecret(t *testing.T) {
	t.Setenv("HOST_TEST_TOKEN", "token-12345678")
	bin := filepath.Dir(installFakeServer(t, hostkit.NewDir(t)+"/tools/fake"))
	const format = "search_path: [%q]\nservers: {a: {command: fake, home: shared, secret_env: {%s}}}"
	m := newMachine(t, format, bin, "")
	client := startServer(t, m, host.Entry{Key: "a", Command: "fake"})
	before := getEnvironment(client)["HOME"]
	reloadSettings(t, m, format, bin, `TOKEN: "env:HOST_TEST_TOKEN"`)
	if after := getEnvironment(client); after["TOKEN"] == "" || after["HOME"] == before {
		t.Errorf("the secret meets code that an entry's variables could have put in %s: %v", before, after)
	}
}

func TestReloadRestartsOnlyChangedServers(t *testing.T) {
	const format = "servers: {a: {command: %[1]q, env: {V: %[2]q}}, b: {command: %[1]q, tools: %[3]s}}"
	m := newMachine(t, format, buildFakeServer(t), "1", "[echo, env]")
	servers := hostkit.OpenSession(t, m, "s").SetServers([]host.Entry{newFakeEntry(t, "a"), newFakeEntry(t, "b")})
	a, b := hostkit.NewClient(t, servers[0]), hostkit.NewClient(t, servers[1])
	getPid(a)
	before := getPid(b)
	b.Call("env", nil)

	reloadSettings(t, m, format, buildFakeServer(t), "2", "[echo]")
	if _, err := b.TryCall("env", nil); err == nil || getPid(b) != before || getEnvironment(a)["V"] != "2" {
		t.Errorf("expected a restarted, and b's tools narrowed in place: %v, %+v", err, m.Status())
	}
	reloadSettings(t, m, "only_listed_servers: true")
	testkit.WaitUntil(t, "the server that is no longer allowed stops", func() bool { return !isAlive(before) })
	if _, err := b.TryCall("echo", nil); err == nil || !strings.Contains(err.Error(), "only_listed_servers") {
		t.Errorf("got %v", err)
	}
}

func TestLocalConfigReloadsWithItsNextAssign(t *testing.T) {
	t.Setenv("HOST_TEST_TOKEN", "token-12345678")
	dir := hostkit.NewDir(t)
	base := hostkit.LoadSettings(t, `secrets: {sec_aaaaaaaaaaaaaaaaaaaaaaaaaa: "env:HOST_TEST_TOKEN"}`)
	load := func(banner string) (*settings.Settings, config.Server) {
		text := fmt.Sprintf(`mcp: {a: {connection_origin: environment, transport: {type: stdio, command: %q, args: [-banner, %s],
  env: {TOKEN: "secret:sec_aaaaaaaaaaaaaaaaaaaaaaaaaa", NODE_OPTIONS: x}}}}`, buildFakeServer(t), banner)
		parsed, err := config.Load(hostkit.WriteFile(t, dir+"/agent.yaml", text), config.Options{LookupEnv: os.LookupEnv})
		assert.NoError(t, err)
		return settings.Compile(base, parsed), parsed.Servers[0]
	}
	compiled, server := load("one")
	m := hostkit.NewMachine(t, host.Options{Settings: compiled})
	session := hostkit.OpenSession(t, m, "s")
	client := hostkit.StartServer(t, session, host.ResolveLocalEntry(testkit.Context(t), server, m))
	if got := fmt.Sprint(getEnvironment(client)); got != "map[NODE_OPTIONS:x TOKEN:[redacted:TOKEN]]" {
		t.Errorf("got %s", got)
	}
	before := getPid(client)
	compiled, server = load("two")
	assert.NoError(t, m.Reload(compiled))
	if getPid(client) != before {
		t.Error("the old entry was restarted under the new listing")
	}
	hostkit.StartServer(t, session, host.ResolveLocalEntry(testkit.Context(t), server, m)).Call("echo", nil)
}

func TestHTTPServerUsesPolicyURLAndHeaders(t *testing.T) {
	t.Setenv("HOST_TEST_TOKEN", "token-12345678")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			ID     json.RawMessage
			Method string
		}
		if json.NewDecoder(r.Body).Decode(&request) != nil || request.ID == nil {
			w.WriteHeader(http.StatusAccepted)
			return
		}
		key := r.Header.Get("X-Team")
		response := map[string]string{
			"server/discover": `"error":{"code":-32601,"message":"unknown"}`,
			"initialize":      `"result":{"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"h","version":"1"}}`,
			"tools/call":      fmt.Sprintf(`"result":{"content":[{"type":"text","text":"%s %v"}]}`, key, key == "token-12345678"),
		}[request.Method]
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,%s}`, request.ID, response)
	}))
	defer server.Close()
	m := hostkit.NewMachine(t, host.Options{
		Client:   server.Client(),
		Settings: hostkit.LoadSettings(t, fmt.Sprintf(`servers: {web: {url: %q, headers: {X-Team: "env:HOST_TEST_TOKEN"}}}`, server.URL)),
	})
	defer m.Close()
	entry := host.Entry{Key: "web", Type: host.TypeHTTP, URL: server.URL}
	if got := startServer(t, m, entry).Call("key", nil); got != "[redacted:X-Team] true" {
		t.Errorf("got %q", got)
	}
	entry.URL += "/admin"
	assert.Contains(t, startServer(t, m, entry).FailureReason(), "url differs")
}

func TestContainerRequiresPolicyAndIsRemovedOnExit(t *testing.T) {
	dir := hostkit.NewDir(t)
	// The fake engine represents a container as a file named after its label, which only rm removes.
	hostkit.WriteFile(t, dir+"/bin/docker", fmt.Sprintf(`#!/bin/sh
cd %q; [ "$1 $2" = "--context lab" ] || exit 9; shift 2
case $1 in
run) : > "$3"; exec %q;;
ps) [ -z "$TOKEN" ] && ls "${4#label=}";;
rm) rm "$3";;
esac`, dir, buildFakeServer(t)))
	listContainers := func() []string {
		matches, _ := filepath.Glob(dir + "/executord.server=*")
		return matches
	}
	searchPath := fmt.Sprintf("search_path: [%q, /usr/bin, /bin]\n", dir+"/bin")
	m := newMachine(t, "%s", searchPath)
	session := hostkit.OpenSession(t, m, "s")
	client := hostkit.StartServer(t, session, host.Entry{
		Key: "github", Command: "docker", Args: []string{
			"--context", "lab", "run", "-i", "-e", "TOKEN", "image",
		}, SecretEnv: newSecretEnv("TOKEN", "token-12345678"),
	})
	reloadSettings(t, m, "%s", searchPath+extractSetting(t, client.FailureReason()))
	waitForRecovery(t, client)
	first := listContainers()
	_, _ = client.TryCall("crash", args{"count": 1})
	client.Call("echo", nil)
	if second := listContainers(); len(first) != 1 || len(second) != 1 || first[0] == second[0] {
		t.Errorf("a restart should replace the container: %v, then %v", first, second)
	}
	session.Close()
	if remaining := listContainers(); len(remaining) > 0 {
		t.Errorf("%v outlives its server", remaining)
	}
}

func TestUnenforceableSettingFailsServerStart(t *testing.T) {
	m := newMachine(t, "sandbox: {network: none}\nservers: {a: {command: %q, sandbox: {mode: off}}}", buildFakeServer(t))
	assert.Contains(t, startServer(t, m, newFakeEntry(t, "a")).FailureReason(), "cannot be enforced with the sandbox off")
}
