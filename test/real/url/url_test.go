//go:build real

// Package url_test runs the toolset against the TypeScript SDK's reference server, over HTTP.
package url_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/executord/executord/mcpbridge/config"
	"github.com/executord/executord/mcpbridge/remote"
	"github.com/executord/executord/mcpbridge/toolset"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

func findFreeAddress(t *testing.T) *net.TCPAddr {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	assert.NoError(t, err)
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr)
}

func startEverythingServer(t *testing.T, transport string, address *net.TCPAddr) (stop func()) {
	script := filepath.Join(testkit.NPM(t), "node_modules/@modelcontextprotocol/server-everything/dist/index.js")
	server := exec.Command(testkit.Tool(t, "node"), script, transport)
	server.Env = []string{fmt.Sprint("PORT=", address.Port), "PATH=" + os.Getenv("PATH")}
	assert.NoError(t, server.Start())
	stop = sync.OnceFunc(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	t.Cleanup(stop)
	testkit.WaitUntil(t, "the server to listen", func() bool {
		conn, err := net.Dial("tcp", address.String())
		return err == nil && conn.Close() == nil
	})
	return stop
}

func TestEverythingServerAcrossRestarts(t *testing.T) {
	for transport, path := range map[string]string{"streamableHttp": "/mcp", "sse": "/sse"} {
		t.Run(transport, func(t *testing.T) {
			ctx, address := testkit.Context(t), findFreeAddress(t)
			stop := startEverythingServer(t, transport, address)
			outages := make(chan string, 8)
			set := toolset.New(toolset.Options{OnUnavailable: func(_, reason string) { outages <- reason }})
			defer set.Close()
			dial := remote.NewDialer(config.Server{Remote: &config.Remote{URL: "http://" + address.String() + path}}, remote.Options{})
			set.Update([]toolset.Server{{Key: "all", Dial: dial, Policy: config.ToolPolicy{Mode: config.AlwaysAllow}}})
			assertCall := func(tool, input, expected string) (progressCount int) {
				t.Helper()
				result, err := set.Call(ctx, "mcp__all__"+tool, []byte(input), toolset.CallOptions{OnProgress: func([]byte) { progressCount++ }})
				if err != nil || !strings.Contains(string(result.Raw), expected) {
					t.Fatalf("%s returned %s, %v; expected %s", tool, result.Raw, err, expected)
				}
				return progressCount
			}
			if got := assertCall("trigger-long-running-operation", `{"duration":0.2,"steps":2}`, "completed"); got != 2 {
				t.Errorf("%d progress notifications, expected 2", got)
			}
			if prompts, err := set.ListItems(ctx, "all", "prompts/list", "prompts"); len(prompts) == 0 {
				t.Errorf("no prompts: %v", err)
			}

			stop()
			stop = startEverythingServer(t, transport, address)
			assertCall("echo", `{"message":"again"}`, "Echo: again")
			if len(outages) > 0 {
				t.Fatalf("a restart between calls was an outage: %s", <-outages)
			}

			stop()
			assertCall("echo", `{"message":"down"}`, `"isError":true`)
			if reason := testkit.Receive(t, outages); !strings.Contains(reason, address.String()) {
				t.Errorf("the reason is %q", reason)
			}
			startEverythingServer(t, transport, address)
			testkit.WaitUntil(t, "the tools to return", func() bool {
				toolList, _ := set.List(ctx)
				return len(toolList.Tools) > 0
			})
			assertCall("echo", `{"message":"back"}`, "Echo: back")
			if len(outages) > 0 {
				t.Errorf("a second event: %s", <-outages)
			}
		})
	}
}
