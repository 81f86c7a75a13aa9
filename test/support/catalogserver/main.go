// Command catalogserver is an MCP server that only lists tools. Its argument is the tool count; each is about 600 bytes.
package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/executord/executord/proto/channel"
	"github.com/executord/executord/proto/envelope"
)

const toolTemplate = `{"name":"%[1]s_%[2]s_%[3]d","description":"Will %[1]s the %[2]s records of a customer, within the limits of the ` +
	`caller's role. Results come in pages, newest first, and leave out what has been archived.","inputSchema":{"type":"object","properties":{` +
	`"customer":{"type":"string","description":"The id of the customer who owns the %[2]s"},` +
	`"filter":{"type":"string","description":"Words that every %[2]s must hold"},` +
	`"limit":{"type":"integer","minimum":1,"description":"The most records to touch"}},"required":["customer"]},` +
	`"annotations":{"readOnlyHint":false}}`

func main() {
	verbs := strings.Fields("find create update delete export archive merge share approve count")
	nouns := strings.Fields("invoice order ticket message contract shipment refund review device report payment")
	toolCount, _ := strconv.Atoi(os.Args[1])
	tools := make([]string, toolCount)
	for i := range tools {
		tools[i] = fmt.Sprintf(toolTemplate, verbs[i%len(verbs)], nouns[i%len(nouns)], i)
	}
	results := map[string]string{
		"initialize": `{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"catalog","version":"1"}}`,
		"tools/list": `{"tools":[` + strings.Join(tools, ",") + `]}`,
	}
	for conn := channel.NewLineConn(os.Stdin, os.Stdout, 1<<20); ; {
		line, err := conn.Read(nil)
		if err != nil {
			return
		}
		m, _ := envelope.Scan(line)
		if result, ok := results[envelope.Text(m.Method)]; ok {
			_ = channel.Send(conn, envelope.Result(m.ID, []byte(result))) // after a failure, the next Read fails too
		} else if m.IsRequest() {
			_ = channel.Send(conn, envelope.Error(m.ID, -32601, "method not found"))
		}
	}
}
