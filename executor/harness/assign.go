package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/executord/executord/proto"
)

// frameOverhead is the number of bytes reserved for the JSON-RPC envelope around a request's params.
const frameOverhead = 128

// Assign assigns the session to the executor with exactly these servers. It waits for the executor to
// connect and for the session to be ready, but not for any server to start. Call it again to change the
// servers: an unchanged entry keeps its process. A server that fails, or that needs a capability that
// the executor lacks, causes an event and does not affect the others.
//
// Secrets belong in each transport's SecretEnv. The harness does not retain them.
func (s *Session) Assign(ctx context.Context, servers []proto.MCPServer) error {
	if err := validateServerKeys(servers); err != nil {
		return err
	}
	err := s.runSerialized(ctx, func(ctx context.Context) error {
		if err := retryOnDisconnect(func() error { return s.sendAssign(ctx, servers) }); err != nil {
			return err
		}
		return s.harness.waitUntil(ctx, &s.notifier, func() bool { return s.ready })
	})
	if err != nil {
		return fmt.Errorf("assign session %s: %w", s.id, err)
	}
	return nil
}

func validateServerKeys(servers []proto.MCPServer) error {
	seenKeys := map[string]bool{}
	for _, entry := range servers {
		key := entry.ServerKey
		if key == "" || len(key) > proto.MaxServerKeyBytes || strings.Contains(key, ":") {
			return fmt.Errorf("the server key %.64q must be 1 to %d bytes long, with no colon", key, proto.MaxServerKeyBytes)
		}
		if seenKeys[key] {
			return fmt.Errorf("two servers have the key %q", key)
		}
		seenKeys[key] = true
	}
	return nil
}

// sendAssign sends one session.assign request and waits for its response.
func (s *Session) sendAssign(ctx context.Context, servers []proto.MCPServer) error {
	c, registration, err := s.executor.waitForConnection(ctx)
	if err != nil {
		return err
	}
	params := proto.AssignParams{
		SessionID:     s.id,
		WorkID:        s.workID,
		EnvironmentID: s.executor.environmentID,
		Lease:         s.lease,
		MCPServers:    []proto.MCPServer{}, // an absent list would mean "unchanged"
		Metadata:      proto.AssignMetadata{Source: proto.SourceHarness},
	}
	skipReasons := map[string]string{}
	for _, entry := range servers {
		if reason := s.executor.describeMissingCapability(registration.Capabilities, entry); reason != "" {
			skipReasons[entry.ServerKey] = reason
		} else {
			params.MCPServers = append(params.MCPServers, entry)
		}
	}
	encoded, err := json.Marshal(params)
	if err != nil {
		return err
	}
	if size, limit := len(encoded)+frameOverhead, s.harness.options.ControlLimit; size > limit {
		return fmt.Errorf("the servers and their secrets take %d bytes, over the control frame's limit of %d", size, limit)
	}

	// A channel, a session.status and session.ready may all arrive before the response.
	s.harness.withLock(func() { err = s.prepareAssignLocked(c, servers, skipReasons) })
	if err != nil {
		return err
	}
	for key, reason := range skipReasons {
		s.emitEvent(newUnavailableEvent(key, reason), nil)
	}
	var result proto.AssignResult
	if err := c.peer.Call(ctx, proto.MethodAssign, json.RawMessage(encoded), &result); err != nil {
		return err
	}
	if !result.Accepted {
		return ErrDraining
	}
	s.harness.withLock(func() { s.commitAssignLocked(servers) })
	return nil
}

// commitAssignLocked applies an accepted assign. It removes the servers that are not in servers, and
// closes an unused channel that may be connected to the process of a replaced entry.
func (s *Session) commitAssignLocked(servers []proto.MCPServer) {
	s.assignAccepted = true
	assignedKeys := map[string]bool{}
	for _, entry := range servers {
		assignedKeys[entry.ServerKey] = true
	}
	for key, state := range s.servers {
		switch {
		case !assignedKeys[key]:
			s.removeServerLocked(key)
		case state.entryChanged && !state.connInUse:
			s.replaceChannelLocked(state, nil)
		}
		state.entryChanged = false
	}
}

// describeMissingCapability returns why entry cannot be sent to an executor with capabilities, or "" if it can.
func (e *Executor) describeMissingCapability(capabilities proto.Capabilities, entry proto.MCPServer) string {
	mcp, transport := capabilities.MCP, entry.Transport
	switch {
	case e.machineID != "":
		return "an executor in machine scope has no MCP channel; connect it with an environment key"
	case mcp == nil, transport.Type == proto.TransportStdio && !mcp.Stdio, transport.Type == proto.TransportHTTP && !mcp.HTTP:
		return fmt.Sprintf("the executor does not offer %s MCP servers", transport.Type)
	case len(transport.SecretEnv) > 0 && !mcp.SecretEnv:
		return "the server needs secrets, and the executor does not offer secret_env"
	}
	return ""
}

// prepareAssignLocked records the servers of an assign that is about to be sent on c.
func (s *Session) prepareAssignLocked(c *connection, servers []proto.MCPServer, skipReasons map[string]string) error {
	switch {
	case s.ctx.Err() != nil:
		return s.Err()
	case s.stopping:
		return ErrEnded
	case c.draining && !s.assignAccepted:
		return ErrDraining
	}
	s.assignSent = true
	for _, entry := range servers {
		key := entry.ServerKey
		entry.Transport.SecretEnv = nil
		if s.servers[key] == nil {
			s.servers[key] = &server{}
		}
		state := s.servers[key]
		if state.entry == nil || !reflect.DeepEqual(*state.entry, entry) {
			state.entryChanged = state.entry != nil
			state.entry, state.outageReported = &entry, false // a changed entry's failure is a new outage
		}
		state.skipReason = skipReasons[key]
		state.notifier.broadcast()
	}
	return nil
}
