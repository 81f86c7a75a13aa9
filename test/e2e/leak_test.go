//go:build linux

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unicode/utf16"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/fakebma"
	"github.com/executord/executord/test/support/testkit"
)

// Each secret has characters that encoders escape differently, then an alphanumeric suffix that containsSecret searches for.
const (
	assignedSecret = `a/b"c\d <é>&+?~🔑 ` + "Assigned7Kq2Zp9W"
	rotatedSecret  = `a/b"c\d <é>&+?~🔑 ` + "Rotated4Hn8Xv3Ly"
	machineSecret  = `?>~/ "é\ &=` + "MachineHeld5Tg6B"
	suffixSize     = 16
)

func quoteJSON(text string) string {
	quoted, _ := json.Marshal(text) // a string always encodes
	return string(quoted)
}

// escapeRunes writes each rune that shouldEscape selects as \uXXXX using format, and the rest as encoding/json does.
func escapeRunes(text, format string, shouldEscape func(i int, r rune) bool) (escaped string) {
	for i, r := range []rune(text) {
		if quoted := quoteJSON(string(r)); !shouldEscape(i, r) {
			escaped += quoted[1 : len(quoted)-1]
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped += fmt.Sprintf(format, unit)
		}
	}
	return escaped
}

func encodeBase64(secret string) (texts []string) {
	for _, prefix := range []string{"", ":", "u:"} {
		texts = append(texts,
			base64.StdEncoding.EncodeToString([]byte(prefix+secret+"!")),
			base64.RawURLEncoding.EncodeToString([]byte(prefix+secret)))
	}
	return texts
}

// listEncodings returns the forms in which a program may print secret.
func listEncodings(secret string) []string {
	all, query := func(int, rune) bool { return true }, url.QueryEscape(secret)
	escapedNonASCII := escapeRunes(secret, `\u%04x`, func(_ int, r rune) bool { return r > 0x7f })
	python := strings.NewReplacer(`\u003c`, "<", `\u003e`, ">", `\u0026`, "&").Replace(escapedNonASCII)
	return append(encodeBase64(secret),
		secret, quoteJSON(secret), python, strings.ReplaceAll(python, "/", `\/`),
		escapeRunes(secret, `\u%04x`, all), escapeRunes(secret, `\u%04X`, all),
		query, url.PathEscape(secret), regexp.MustCompile(`%..`).ReplaceAllStringFunc(query, strings.ToLower),
	)
}

var escapedASCII = regexp.MustCompile(`\\+u00[2-7][[:xdigit:]]|\\+/`)

// containsSecret reports whether text contains the suffix of secret, literally, escaped or in base64.
func containsSecret(text, secret string) bool {
	text = escapedASCII.ReplaceAllStringFunc(text, func(escape string) string {
		if code, err := strconv.ParseUint(escape[len(escape)-2:], 16, 8); err == nil {
			return string(rune(code))
		}
		return "/"
	})
	suffix := secret[len(secret)-suffixSize:]
	return strings.Contains(text, suffix) ||
		slices.ContainsFunc(encodeBase64(suffix), func(encoded string) bool { return strings.Contains(text, encoded[4:20]) })
}

func TestContainsSecretDetectsEveryEncoding(t *testing.T) {
	for _, secret := range []string{assignedSecret, rotatedSecret, machineSecret} {
		for _, text := range listEncodings(secret) {
			if !containsSecret(text, secret) || !containsSecret(quoteJSON(text), secret) || containsSecret(text, fakebma.Credential) {
				t.Errorf("containsSecret is wrong for %s", text)
			}
		}
	}
}

// leakThroughServer makes server emit secret by every route.
func (f *fixture) leakThroughServer(server *fakebma.Channel, secret string) {
	f.Helper()
	for _, text := range listEncodings(secret) {
		assert.Contains(f, server.Call("echo", object{"text": text}), "[redacted:")
		assert.Contains(f, server.WaitForResponse(server.StartCall("fail", object{"text": text})).Text, "[redacted:")
		server.Call("stderr", object{"text": text})
		server.Call("stdout", object{"text": "banner " + text})
		server.Call("stdout", object{"text": `{"jsonrpc":"2.0","method":"notifications/message","params":{"data":[` + quoteJSON(text) + `]}}`})
	}
	server.Call("dribble", object{"count": 2, "text": secret})
	server.Call("dribble", object{
		"count": 1, "text": `{"jsonrpc":"2.0","id":"q","method":"sampling/createMessage","params":{"systemPrompt":` + quoteJSON(secret) + `}}`,
	})
	// JSON allows any character to be escaped, and every such form decodes to the same secret.
	for stride := 1; stride < len(secret); stride += 4 {
		text := escapeRunes(secret, `\u%04X`, func(i int, _ rune) bool { return i%stride == stride/2 })
		server.Send(`{"jsonrpc":"2.0","id":"odd","method":"tools/call","params":{"name":"mirror","other":"` + text + `"}}`)
		assert.Contains(f, server.WaitForResponse(`"odd"`).Text, `"other":"[redacted:`)
	}
	f.assertError(server.WaitForResponse(server.StartCall(secret, nil)), -32602) // in a protocol error, and the audit line
	f.assertError(server.WaitForResponse(server.StartCall("crash", object{"count": 1, "text": strings.Join(listEncodings(secret), " ")})), -32008, "[redacted:")
	server.Call("env", nil)
}

// leakThroughBuiltins writes secrets to the workspace, as a server might, and reads them with every built-in tool.
func (f *fixture) leakThroughBuiltins(secrets ...string) {
	text := strings.Join(secrets, "\n") + "\n"
	assert.NoError(f, os.WriteFile(f.getWorkspacePath("dump"), []byte(text), 0o644))
	for _, c := range []struct {
		tool  string
		input object
	}{
		{"read", object{"path": "dump"}},
		{"grep", object{"pattern": "&"}},
		{"bash", object{"command": "cat dump >&2; base64 -w0 dump; cat dump; seq 50000; cat dump; seq 50000"}},
		{"bash", object{"command": "cat dump; env; cat /proc/*/environ /proc/*/cmdline"}},
	} {
		assert.Contains(f, f.expectResult(f.conn.StartTool("s1", c.tool, c.input)).Text(), "[redacted:")
	}
	for _, mode := range []object{{}, {"io_mode": "pty"}} {
		id := fmt.Sprint(len(mode))
		mode["session_id"], mode["process_id"], mode["argv"], mode["wait_ms"] = "s1", id, []string{"cat", "dump"}, 60000
		fakebma.Call[fakebma.Process](f.conn, "process.start", mode)
		read := object{"session_id": "s1", "process_id": id, "stream": "stdout", "cursor": 0, "wait_ms": 60000}
		assert.Contains(f, string(fakebma.Call[fakebma.Process](f.conn, "process.read", read).Data), "[redacted:")
	}
	assert.NoError(f, os.Remove(f.getWorkspacePath("dump")))
}

// outputSet maps a source, such as a file or a log, to the text to search for secrets.
type outputSet map[string]string

func (s outputSet) addFiles(f *fixture) {
	assert.NoError(f, filepath.WalkDir(f.home, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.Type().IsRegular() {
			content, _ := os.ReadFile(path) // the file may have been removed
			s[path] += string(content)
		}
		return nil
	}))
}

func (s outputSet) addProcesses(f *fixture) {
	for _, pid := range append(f.findChildren(), f.daemon.Pid) {
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		s["a command line"] += string(line)
	}
	environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", f.daemon.Pid)) // readable only by root
	s["the daemon's environment"] = string(environ)
}

// addCommand runs executord with args, and adds and returns its output.
func (s outputSet) addCommand(f *fixture, args ...string) string {
	cmd := exec.CommandContext(testkit.Context(f), testkit.Binary(f, "./cmd/executord"), args...)
	cmd.Env = []string{"BMA_HOME=" + f.home, "BMA_DEBUG=1", "LOCAL_TOKEN=" + assignedSecret}
	output, _ := cmd.CombinedOutput() // the caller checks the output
	s[strings.Join(cmd.Args, " ")] = string(output)
	return string(output)
}

func (s outputSet) assertNoSecrets(t testing.TB, secrets ...string) {
	t.Helper()
	for source, text := range s {
		for _, secret := range secrets {
			if !containsSecret(text, secret) {
				continue
			}
			for line := range strings.Lines(text) {
				if containsSecret(line, secret) {
					t.Errorf("%s contains %s: %.600s", source, secret[len(secret)-suffixSize:], line)
				}
			}
		}
	}
}

func (f *fixture) writeTempFile(name, content string) string {
	path := filepath.Join(f.TempDir(), name)
	assert.NoError(f, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestNoServerSecretLeaksAnywhere(t *testing.T) {
	runInBothChannelModes(t, func(t *testing.T, options fakebma.Options) {
		options.Record = true
		f := newFixture(t, options)
		listedServer := f.newFakeServer("listed")
		f.settings = fmt.Sprintf("servers: {listed: {command: %q, args: [%s], secret_env: {HELD: %q}}}",
			listedServer.Command, f.marker, "file:"+f.writeTempFile("held", machineSecret))
		f.startDaemon("BMA_DEBUG=1")
		f.conn = f.plane.Accept()

		secretEnv := map[string]string{"TOKEN": assignedSecret}
		servers := []fakebma.Server{
			f.newFakeServer("leaky"),
			f.newFakeServer("exits", "-banner=$TOKEN", "-stderr=$TOKEN", "-exit=1"),
			f.newFakeServer("refuses", "-initialize=error", "-refusal=$TOKEN"),
		}
		for i := range servers {
			servers[i].SecretEnv = secretEnv
		}
		servers = append(servers, listedServer, f.newFakeServer("sibling"))
		f.conn.OpenSession("s1", servers...)
		for _, key := range []string{"exits", "refuses"} {
			f.assertError(f.plane.AcceptChannel("s1", key).Initialize(), -32008, "[redacted:TOKEN]")
			assert.Contains(t, f.expectMessage("session.status").Detail, "[redacted:TOKEN]")
		}
		leakyChannel := f.plane.Connect("s1", "leaky")
		f.leakThroughServer(leakyChannel, assignedSecret)
		f.leakThroughServer(f.plane.Connect("s1", "listed"), machineSecret)

		secretEnv["TOKEN"] = rotatedSecret
		f.conn.Assign(f.plane.NewAssignment("s1", 1, servers...))
		f.leakThroughServer(leakyChannel, rotatedSecret)
		f.leakThroughServer(f.plane.Connect("s1", "sibling"), assignedSecret) // the old value, from a server that never received it
		f.leakThroughBuiltins(assignedSecret, rotatedSecret, machineSecret)

		outputs := outputSet{}
		outputs.addProcesses(f)
		outputs.addFiles(f)
		assert.Contains(t, outputs.addCommand(f, "status"), "exits", "[redacted:TOKEN]")
		assert.Contains(t, outputs.addCommand(f, "status", "--json"), "exits", "[redacted:TOKEN]")
		f.daemon.Signal(syscall.SIGTERM)
		f.assertExitCode(0)
		f.conn.WaitForClose()
		outputs.addFiles(f)
		outputs["the log"], outputs["the wire"] = f.daemon.Output(), string(f.plane.Transcript())
		assert.Contains(t, outputs["the log"], "server stderr", "banner [redacted:HELD]")
		outputs.assertNoSecrets(t, assignedSecret, rotatedSecret, machineSecret, fakebma.Credential)
	})
}

func TestNoSecretLeaksFromABadAssign(t *testing.T) {
	f := newConnectedFixture(t, fakebma.Options{Record: true}, "BMA_DEBUG=1")
	const secret = "Mistyped8Rf5Jc2N"
	for i, transport := range []string{
		`"secret_env":"%s"`, `"secret_env":["%s"]`, `"secret_env":{"A":{"value":"%s"}}`, `"secret_env":{"A=%s":"x"}`,
		`"secret_env":{"A":"%s\u0000"}`, `"secret_env":{"NODE_OPTIONS":"%s"}`, `"env":{"A":"secret:%s"}`,
		`"secret_env":{"A":"%s"},"timeout_ms":"soon"`, `"secret_env":{"A":"%s"},"cwd":"/%[1]s"`,
		`"secret_env":{"A":"%s"},"command":"%[1]s"`, `"type":"http","url":"https://u:%s@h.test/?key=%[1]s"`,
	} {
		assign := f.plane.NewAssignment(fmt.Sprint("s", i), 1)
		assign["mcp_servers"] = json.RawMessage(`[{"server_key":"k","connection_origin":"environment",` +
			`"transport":{"type":"stdio","command":"cat",` + fmt.Sprintf(transport, secret) + `}}]`)
		assign["metadata"] = object{"source": "harness", "egress": secret}
		f.conn.Assign(assign)
		assert.Equal(t, f.expectMessage("session.status").Status, "error", "the status")
	}
	for _, params := range []string{`{"lease":"%s"}`, `{"metadata":["%s"]}`, `{"mcp_servers":{"A":"%s"}}`, `{"secret_env":{"A":"%s"`, `"%s"`} {
		f.conn.Send(fmt.Appendf(nil, `{"jsonrpc":"2.0","id":"x","method":"session.assign","params":`+params+`}`, secret))
		f.plane.WaitForUnmatchedError()
	}
	outputs := outputSet{"the log": f.daemon.Output(), "the wire": string(f.plane.Transcript())}
	outputs.addFiles(f)
	outputs.addCommand(f, "status", "--json")
	outputs.assertNoSecrets(t, secret)
}

// The control plane echoes the credential or the token in each error response and close reason.
func TestDaemonCredentialsDoNotLeak(t *testing.T) {
	t.Parallel()
	const replacement = "bma-replacement-Yd3Qs7Mv1Kx9Ub4E"
	rejectMethod := func(method string) func(*fixture, string) {
		return func(f *fixture, _ string) {
			f.plane.Override(method, func() error { return &fakebma.Error{Code: -32000, Message: "unauthorized"} })
		}
	}
	for name, c := range map[string]struct {
		setup       func(f *fixture, keyFile string)
		expectedLog string
	}{
		"close":     {func(f *fixture, _ string) { f.conn.Close(4002) }, "done with"},
		"exchange":  {func(f *fixture, _ string) { f.plane.SetRejection("token", 500); f.conn.Drop() }, "HTTP 500"},
		"upgrade":   {func(f *fixture, _ string) { f.plane.SetRejection("control", 500); f.conn.Drop() }, "HTTP 500"},
		"register":  {func(f *fixture, _ string) { rejectMethod("executor.register")(f, ""); f.conn.Drop() }, "unauthorized for"},
		"heartbeat": {rejectMethod("executor.heartbeat"), "unauthorized for"},
		"ready":     {func(f *fixture, _ string) { rejectMethod("session.ready")(f, ""); f.conn.OpenSession("s1") }, "unauthorized for"},
		"channel": {func(f *fixture, _ string) {
			f.plane.SetRejection("mcp", 500)
			f.conn.OpenSession("s1", f.newFakeServer("notes"))
		}, "MCP channel failed"},
		"rotation": {func(f *fixture, keyFile string) {
			assert.NoError(f, os.WriteFile(keyFile, []byte(replacement), 0o600))
			f.daemon.Signal(syscall.SIGHUP)
			f.daemon.WaitForOutput("reloaded")
			f.conn.Drop()
		}, "bad credential"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, fakebma.Options{HeartbeatInterval: shortHeartbeat})
			keyFile := f.writeTempFile("key", fakebma.Credential)
			f.startDaemon("BMA_DEBUG=1", "BMA_ENVIRONMENT_KEY=", "BMA_ENVIRONMENT_KEY_FILE="+keyFile)
			f.conn = f.plane.Accept()
			f.daemon.WaitForOutput(`"connected"`)
			c.setup(f, keyFile)
			f.daemon.WaitForOutput(c.expectedLog)
			outputs := outputSet{"the log": f.daemon.Output()}
			outputs.addCommand(f, "status", "--json")
			outputs.addProcesses(f)
			outputs.addFiles(f)
			outputs.assertNoSecrets(t, append(f.plane.Tokens(), fakebma.Credential, replacement)...)
		})
	}
}

func TestNoSecretLeaksFromTheLocalCommands(t *testing.T) {
	f := newFixture(t, fakebma.Options{})
	entry := func(args ...string) object {
		return object{"command": f.newFakeServer("").Command, "args": args, "env": object{"TOKEN": "${LOCAL_TOKEN}"}}
	}
	text, err := json.Marshal(object{"mcpServers": object{
		"leaky": entry("-stderr=$TOKEN"), "exits": entry("-banner=$TOKEN", "-stderr=$TOKEN", "-exit=1"),
	}})
	assert.NoError(f, err)
	config, outputs := "--config="+f.writeTempFile("mcp.json", string(text)), outputSet{}
	for _, args := range [][]string{
		{"check"}, {"check", "--json"}, {"call", "mcp__exits__env"}, {"call", "mcp__leaky__env"}, {"call", "--json", "mcp__leaky__env"},
		{"call", "mcp__leaky__crash", "text=$TOKEN", "count=1"},
	} {
		assert.Contains(t, outputs.addCommand(f, slices.Insert(args, 1, config)...), "[redacted:")
	}
	outputs.addFiles(f)
	outputs.assertNoSecrets(t, assignedSecret)
}
