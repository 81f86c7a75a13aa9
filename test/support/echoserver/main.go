// Command echoserver is the benchmarks' MCP server. It does minimal work, so that the bridge dominates the measurement.
package main

import (
	"os"

	"github.com/executord/executord/proto/channel"
	"github.com/executord/executord/proto/envelope"
	"github.com/executord/executord/test/bench/measure"
)

const toolsListResult = `{"tools":[{"name":"echo","inputSchema":{"type":"object"}},{"name":"text","inputSchema":{"type":"object"}},` +
	`{"name":"base64","inputSchema":{"type":"object"}},{"name":"unicode","inputSchema":{"type":"object"}}]}`

var progressNotification = []byte(`{"jsonrpc":"2.0","method":"notifications/progress",` +
	`"params":{"progressToken":1,"progress":1,"message":"working"}}`)

func main() {
	conn := channel.NewLineConn(os.Stdin, os.Stdout, 64<<20)
	flush := func() { _ = conn.Flush() } // after a failure, the next Read fails too
	var response []byte
	for {
		line, err := conn.Read(flush)
		if err != nil {
			return
		}
		if m, _ := envelope.Scan(line); m.IsRequest() {
			if string(m.Name) == `"progress"` {
				for range measure.ProgressNotificationCount {
					_ = conn.Write(progressNotification)
				}
			}
			response = append(append(response[:0], `{"jsonrpc":"2.0","id":`...), m.ID...)
			response = append(appendResultOrError(response, &m), '}')
			_ = conn.Write(response)
		}
	}
}

func appendResultOrError(response []byte, m *envelope.Message) []byte {
	switch {
	case m.Is("tools/call"):
		text := measure.Payload(envelope.Text(m.Name))
		if text == nil {
			text = envelope.Get(m.Params, "arguments", "text")
		}
		return append(append(append(response, `,"result":{"content":[{"type":"text","text":`...), text...), "}]}"...)
	case m.Is("initialize"):
		return append(response, `,"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},`+
			`"serverInfo":{"name":"echo","version":"1"}}`...)
	case m.Is("tools/list"):
		return append(response, `,"result":`+toolsListResult...)
	}
	return append(response, `,"error":{"code":-32601,"message":"method not found"}`...)
}
