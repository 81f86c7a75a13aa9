package claude_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/lib/environments"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/anthropics/anthropic-sdk-go/v2/tools/agenttoolset"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/fakeclaude"
	"github.com/executord/executord/test/support/testkit"
)

type echoTool struct{}

func (echoTool) Name() string        { return "echo" }
func (echoTool) Description() string { return "Returns its input" }
func (echoTool) InputSchema() anthropic.BetaToolInputSchemaParam {
	return anthropic.BetaToolInputSchemaParam{}
}

func (echoTool) Execute(_ context.Context, input json.RawMessage) ([]anthropic.BetaToolResultBlockParamContentUnion, error) {
	return []anthropic.BetaToolResultBlockParamContentUnion{{OfText: &anthropic.BetaTextBlockParam{Text: string(input)}}}, nil
}

// The SDK's worker is an independent client, so this checks the fidelity of the fake service.
func TestSDKWorkerCompletesSession(t *testing.T) {
	fake := fakeclaude.Start(t, fakeclaude.Options{})
	workdir, mount := t.TempDir(), filepath.Join(t.TempDir(), "notes")
	store := fake.AddStore("notes", map[string]string{"/a.md": "remembered"})
	agent := fake.AddAgent(object{"tools": []any{fakeclaude.Toolset(), fakeclaude.CustomTool("echo")},
		"skills": []any{fake.AddSkill("greet", map[string]string{"SKILL.md": "wave"})}})
	var got []string
	session := fake.AddSession(fakeclaude.SessionOptions{
		Agent:     agent,
		Resources: []object{{"type": "memory_store", "memory_store_id": store, "mount_path": mount}},
		Model: func(turn *fakeclaude.Turn) {
			script := `cat skills/greet/SKILL.md ` + mount + `/a.md; echo new > ` + mount + `/b.md`
			got = append(got, turn.Call("bash", `{"command":"`+script+`"}`).Text)
			fake.DropStreams()
			got = append(got, turn.Call("echo", `{"n":1}`).Text)
			turn.Delegate(fakeclaude.Subagent{Model: func(child *fakeclaude.Turn) { got = append(got, child.Call("echo", `{"n":2}`).Text) }})
			turn.EmitMessage("Done.")
		},
	})

	client := anthropic.NewClient(option.WithoutEnvironmentDefaults(), option.WithBaseURL(fake.URL))
	worker := environments.NewEnvironmentWorker(client, environments.EnvironmentWorkerOptions{
		EnvironmentID: fakeclaude.EnvironmentID, EnvironmentKey: fakeclaude.EnvironmentKey,
		Workdir: workdir, Logger: slog.New(slog.DiscardHandler),
		ToolsFunc: func(env *agenttoolset.AgentToolContext) []anthropic.BetaTool {
			env.Env = map[string]string{"PATH": os.Getenv("PATH")}
			return append(agenttoolset.BetaAgentToolset20260401(env), echoTool{})
		},
	})
	ctx, cancel := context.WithCancel(testkit.Context(t))
	var wg sync.WaitGroup
	wg.Go(func() { _ = worker.Run(ctx) }) // the test checks the posted results instead
	defer wg.Wait()
	defer cancel()

	assert.NoError(t, fake.WaitForIdle(ctx, session))
	assert.Equal(t, strings.Join(got, "|"), `waveremembered|{"n":1}|{"n":2}`)
	fake.Terminate(session)
	assert.NoError(t, fake.WaitUntil(ctx, func() bool { return fake.Work(session)[0]["state"] == "stopped" }))
	assert.Equal(t, fake.Memories(store)["/b.md"], "new\n")
}
