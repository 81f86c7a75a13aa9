// Command listserver is a stdio MCP server that lists the JSON array of tools in the file named by its
// first argument. A call returns its "result" argument if present, and otherwise its arguments as text.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"

	"github.com/executord/executord/proto/envelope"
)

func main() {
	tools, err := os.ReadFile(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	for in := bufio.NewReader(os.Stdin); ; {
		line, err := in.ReadBytes('\n')
		if err != nil {
			return
		}
		if id := envelope.Get(line, "id"); id != nil {
			fmt.Printf("%s\n", handleRequest(id, line, tools))
		}
	}
}

func handleRequest(id, request, tools []byte) []byte {
	switch envelope.Text(envelope.Get(request, "method")) {
	case "initialize":
		return envelope.Result(id, []byte(`{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"listserver","version":"1"}}`))
	case "tools/list":
		return envelope.Result(id, fmt.Appendf(nil, `{"tools":%s}`, tools))
	case "tools/call":
		arguments := envelope.Get(request, "params", "arguments")
		if result := envelope.Get(arguments, "result"); result != nil {
			return envelope.Result(id, result)
		}
		return envelope.Result(id, fmt.Appendf(nil, `{"content":[{"type":"text","text":%s}]}`, envelope.Quote("got "+string(arguments))))
	}
	return envelope.Error(id, -32601, "method not found")
}
