package mcpbridge_test

import (
	"context"
	"fmt"
	"io"

	"github.com/executord/executord/mcpbridge"
	"github.com/executord/executord/proto/channel"
	"github.com/executord/executord/sandbox"
)

// When a server cannot start, the caller gets an error response with the reason.
func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	box, err := sandbox.New(ctx, sandbox.Options{Off: true})
	if err != nil {
		panic(err)
	}
	server := mcpbridge.New(mcpbridge.Config{
		Key: "notes",
		Launch: func(ctx context.Context, stderr io.Writer) (mcpbridge.Child, error) {
			spec := sandbox.Spec{Path: "/bin/sh", Args: []string{"sh", "-c", "echo NOTES_TOKEN is not set >&2; exit 1"}, Dir: "/"}
			return mcpbridge.Spawn(ctx, box, spec, stderr, mcpbridge.DefaultLimit)
		},
		SuggestFix: func(string) string { return "set it in secret_env" },
	})
	go server.Run(ctx)
	caller, bridgeConn := channel.Pipe(mcpbridge.DefaultLimit)
	go server.Serve(ctx, bridgeConn) //nolint:errcheck // it returns when ctx ends

	if err := channel.Send(caller, []byte(`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{}}`)); err != nil {
		panic(err)
	}
	response, _ := caller.Read(nil)
	fmt.Printf("%s\n", response)
	// Output:
	// {"jsonrpc":"2.0","id":1,"error":{"code":-32008,"message":"exited with status 1 before initialize was answered; stderr: NOTES_TOKEN is not set; fix: set it in secret_env"}}
}
