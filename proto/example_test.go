package proto_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/executord/executord/proto"
)

// An executor decodes an assign and reports its one invalid entry. The other entries remain usable.
func Example() {
	const params = `{"session_id": "s1", "lease": {"token": "t", "fencing_token": 1}, "mcp_servers": [
		{"server_key": "notes", "connection_origin": "environment", "transport": {"type": "stdio", "command": "/opt/notes"}},
		{"server_key": "wiki", "connection_origin": "environment", "transport": {"type": "stdio", "args": "--stdio"}}]}`

	var assign proto.AssignParams
	if err := proto.Decode([]byte(params), &assign); err != nil {
		log.Fatal(err)
	}
	for _, server := range assign.MCPServers {
		if server.Invalid == nil {
			fmt.Println("start", server.Transport.Command)
			continue
		}
		status, _ := json.Marshal(proto.NewUnavailableStatus(assign.SessionID, server.ServerKey, server.Invalid.Error()))
		fmt.Println(proto.MethodStatus, string(status))
	}
	// Output:
	// start /opt/notes
	// session.status {"session_id":"s1","status":"error","detail":"mcp_unavailable: wiki: transport.args has the wrong type or range: got a JSON string"}
}
