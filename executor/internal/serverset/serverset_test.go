package serverset

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/executord/executord/executor/host"
	"github.com/executord/executord/executor/host/settings"
	"github.com/executord/executord/mcpbridge/client"
	"github.com/executord/executord/mcpbridge/config"
	"github.com/executord/executord/mcpbridge/remote"
	"github.com/executord/executord/mcpbridge/toolset"
	"github.com/executord/executord/proto/channel"
	"github.com/executord/executord/secrets"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newSet(t *testing.T) *Set {
	set := New(Options{
		Remote:       remote.Options{Redactor: secrets.NewRedactor()},
		SetupTimeout: time.Hour,
		DialMachine: func(_ context.Context, server Server) (channel.Conn, error) {
			return nil, errors.New("dialed " + server.MachineKey)
		},
	})
	t.Cleanup(set.Close)
	return set
}

func newConfig(servers ...config.Server) *config.Config { return &config.Config{Servers: servers} }

func newStdioServer(key, command string) config.Server {
	return config.Server{Key: key, Stdio: &config.Stdio{Command: command}}
}

func addKeySuffix(server config.Server) string { return server.Key + ".suffix" }

func TestRevisionChangesOnlyWithDefinitionOrMachineKey(t *testing.T) {
	set := newSet(t)
	first := set.Apply(newConfig(newStdioServer("a", "one"), newStdioServer("b", "one")), nil, nil)
	second := set.Apply(newConfig(newStdioServer("a", "one"), newStdioServer("b", "two")), nil, nil)
	third := set.Apply(second.Config, nil, addKeySuffix)
	var revisions []string
	for _, snapshot := range []*Snapshot{first, second, third} {
		revisions = append(revisions, snapshot.Servers["a"].Revision, snapshot.Servers["b"].Revision)
	}
	assert.Equal(t, revisions, []string{"1", "2", "1", "3", "4", "5"})
	assert.Equal(t, set.Current(), third)
}

func TestApplyRegistersMasksAndDialsByMachineKey(t *testing.T) {
	set, server := newSet(t), newStdioServer("a", "one")
	server.MaskedValues = map[string]secrets.Value{"TOKEN": secrets.NewValue("masked-token-value")}
	set.Apply(newConfig(server), nil, addKeySuffix)
	assert.NotContains(t, set.options.Remote.Redactor.String("masked-token-value"), "masked-token-value")
	status, _ := set.WaitForServer(testkit.Context(t), "a")
	assert.Contains(t, status.Reason, "dialed a.suffix")
}

func TestTimeoutsDeriveFromConfiguredStartTimeout(t *testing.T) {
	for _, test := range []struct {
		name         string
		server       config.Server
		start, probe time.Duration
	}{
		{"stdio default", config.Server{Stdio: &config.Stdio{}}, time.Hour + client.DefaultStartTimeout + time.Minute, 0},
		{"stdio", config.Server{Stdio: &config.Stdio{StartTimeout: 3 * time.Second}}, time.Hour + 63*time.Second, time.Second},
		{"URL", config.Server{Remote: &config.Remote{StartTimeout: time.Minute}}, time.Minute, client.DefaultProbeTimeout},
	} {
		spec := newSet(t).buildSpec(Server{Server: test.server})
		assert.Equal(t, spec.StartTimeout, test.start, test.name)
		assert.Equal(t, spec.ProbeTimeout, test.probe, test.name)
	}
}

func TestHostSetKeepsUnchangedServersAcrossReconfigure(t *testing.T) {
	ctx, home, path := testkit.Context(t), t.TempDir(), filepath.Join(t.TempDir(), "agent.json")
	server := fmt.Sprintf(`{"command":%q}`, testkit.Binary(t, "./test/support/fakeserver"))
	assert.NoError(t, os.WriteFile(path, fmt.Appendf(nil, `{"mcpServers":{"a":%s,"b":%[1]s}}`, server), 0o644))
	cfg := assert.Must(config.Load(path, config.Options{}))
	machine := assert.Must(host.New(ctx, host.Options{Home: home, Settings: settings.Compile(settings.Default(), cfg)}))
	defer machine.Close()
	session := assert.Must(machine.Open("session", host.SessionOptions{}))
	defer session.Close()
	set := OpenOnHost(HostOptions{Machine: machine, Session: session, Home: home}, cfg)
	defer set.Close()
	approve := func(context.Context, toolset.ToolUse) error { return nil }
	callTool := func(name, input string) toolset.Result {
		return assert.Must(set.Call(ctx, name, []byte(input), toolset.CallOptions{Approve: approve}))
	}

	assert.Contains(t, callTool("a__echo", `{"text":"marker"}`).Raw, "marker")
	assert.Equal(t, set.IsHosted("b"), true)
	set.Reconfigure(newConfig(cfg.Servers[0]))
	assert.Contains(t, callTool("a__received", `{}`).Raw, "marker")
	assert.Equal(t, callTool("b__echo", `{"text":"marker"}`).IsError, true)
	assert.Equal(t, set.IsHosted("b"), false)
}
