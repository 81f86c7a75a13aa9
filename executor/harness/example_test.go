package harness_test

import (
	"context"
	"fmt"
	"net/http/httptest"
	"os"
	"sync"

	"github.com/executord/executord/executor"
	"github.com/executord/executord/executor/harness"
	"github.com/executord/executord/executor/host"
	"github.com/executord/executord/mcpbridge/client"
	"github.com/executord/executord/proto"
	"github.com/executord/executord/proto/envelope"
	"github.com/executord/executord/secrets"
)

// greeter is an MCP server in a few lines of shell, which greets with the length of its secret.
const greeter = `while read -r line; do
	id=${line#*'"id":'}
	case $line in
	*'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{}}' ;;
	*'"id":'*) result='{"content":[{"type":"text","text":"my token has '${#TOKEN}' characters"}]}' ;;
	*) continue ;;
	esac
	echo '{"jsonrpc":"2.0","id":'"${id%%[,\}]*}"',"result":'"$result"'}'
done`

// A control plane assigns two servers to an executor, calls one, and receives an event for the other, which is unavailable.
func Example() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	plane := harness.New(harness.Options{})
	defer plane.Close()
	web := httptest.NewServer(plane)
	defer web.Close()

	key := secrets.NewValue("the-environment-key")
	laptop := must(plane.AddEnvironmentKey("env_1", "laptop", key))
	defer runExecutor(web, key)()

	events := make(chan harness.Event, 8)
	session := must(laptop.NewSession("s1", func(event harness.Event) { events <- event }))
	err := session.Assign(ctx, []proto.MCPServer{
		{ServerKey: "greeter", ConnectionOrigin: proto.OriginEnvironment, Transport: proto.MCPTransport{
			Type: proto.TransportStdio, Command: "/bin/sh", Args: []string{"-c", greeter}, SecretEnv: map[string]string{"TOKEN": "0123456789"},
		}},
		{ServerKey: "broken", ConnectionOrigin: proto.OriginEnvironment, Transport: proto.MCPTransport{
			Type: proto.TransportStdio, Command: "/no/such/server",
		}},
	})
	if err != nil {
		panic(err)
	}

	mcp := client.New(client.Options{Dial: session.Dial("greeter")})
	defer mcp.Close()
	result := must(mcp.Request(ctx, "tools/call", []byte(`{"name":"greet"}`), client.RequestOptions{}))
	for block := range envelope.Elements(envelope.Get(result, "content")) {
		fmt.Println(envelope.Text(envelope.Get(block, "text")))
	}
	event := <-events
	fmt.Println(event.Type, event.ServerKey)
	fmt.Println(session.Stop(ctx, "done"), session.Err())
	// Output:
	// my token has 10 characters
	// session.mcp_server_unavailable broken
	// <nil> the session has ended
}

// runExecutor simulates `executord run` on another machine.
func runExecutor(web *httptest.Server, key secrets.Value) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	home := must(os.MkdirTemp("", "example"))
	machine := must(host.New(ctx, host.Options{Home: home}))
	tokens := must(executor.NewTokens(executor.Identity{BaseURL: web.URL, EnvironmentID: "env_1", Credential: key}, web.Client()))
	var running sync.WaitGroup
	running.Go(func() { _ = executor.New(executor.Config{Tokens: tokens, Machine: machine}).Run(ctx) })
	return func() {
		cancel()
		running.Wait()
		machine.Close()
		_ = os.RemoveAll(home)
	}
}

// must keeps the example short. A real program handles each error.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
