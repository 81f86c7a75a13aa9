package fakeclaude

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
)

// Turn is one turn of the scripted model on one session thread. It ends when the model function returns.
// Call its methods only from that function's goroutine.
type Turn struct {
	SessionID string
	Message   string

	s       *Service
	session *session
	thread  *thread
}

// Call is one tool call. A Name that is not a built-in tool's refers to a custom tool.
type Call struct {
	Name       string
	Input      string // a JSON object, which is sent with its numbers as written; the default is {}
	Permission string // evaluated_permission: allow, ask or deny. The default is allow for a built-in tool, and none for a custom one.
}

// Result is the outcome of a Call.
type Result struct {
	CallID    string
	Completed bool // false if the call was denied or interrupted, or the session ended
	IsError   bool
	Text      string // the text blocks, joined by newlines
	Content   []any  // every block
}

// Subagent is a thread for Delegate to start.
type Subagent struct {
	Agent string // the default is the session's own agent
	Model func(*Turn)
}

type toolUse struct {
	thread            *thread
	custom            bool
	needsConfirmation bool
	result            Result
}

// runTurns runs a session's turns until its message queue is empty.
func (s *Service) runTurns(session *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(session.queuedMessages) > 0 && !session.isTerminated() && s.ctx.Err() == nil {
		turn := &Turn{SessionID: session.id, Message: strings.Join(session.queuedMessages, "\n"), s: s, session: session, thread: session.primary()}
		session.queuedMessages = nil
		s.setRunning(session)
		s.mu.Unlock()
		session.model(turn)
		s.mu.Lock()
	}
	s.setIdle(session, Object{"type": "end_turn"})
	session.turnActive = false
	s.notify()
}

// EmitMessage streams one preview delta per chunk, then stores the complete message.
func (t *Turn) EmitMessage(chunks ...string) { t.EmitMessageWithHook(func(int) {}, chunks...) }

// EmitMessageWithHook is EmitMessage, and calls afterChunk after each chunk.
func (t *Turn) EmitMessageWithHook(afterChunk func(n int), chunks ...string) {
	id, end := t.streamPreview(afterChunk, chunks)
	t.s.mutate(func() {
		t.s.emitEvent(t.thread, Object{"type": "agent.message", "id": id, "content": textContent(strings.Join(chunks, ""))})
		t.s.emitEvent(t.thread, end)
		t.countOutputToken()
	})
}

// countOutputToken adds one output token to the session's usage.
func (t *Turn) countOutputToken() {
	usage := asObject(t.session.resource["usage"])
	tokenCount, _ := usage["output_tokens"].(int)
	usage["output_tokens"] = tokenCount + 1
}

// Emit stores an arbitrary event on the turn's thread.
func (t *Turn) Emit(event Object) { t.s.mutate(func() { t.s.emitEvent(t.thread, clone(event)) }) }

// ThreadID is the id of the turn's thread.
func (t *Turn) ThreadID() string { return t.thread.id }

// FailMessage streams a preview of a message, then fails the model request without storing the message.
func (t *Turn) FailMessage(chunks ...string) {
	_, end := t.streamPreview(func(int) {}, chunks)
	end["is_error"] = true
	t.s.mutate(func() { t.s.emitEvent(t.thread, end) })
}

func (t *Turn) streamPreview(afterChunk func(n int), chunks []string) (id string, end Object) {
	s := t.s
	s.mutate(func() {
		start := s.emitEvent(t.thread, Object{"type": "span.model_request_start"})
		end = Object{"type": "span.model_request_end", "model_request_start_id": start["id"], "is_error": false,
			"model_usage": Object{"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}}
		id = s.newID("sevt")
		s.broadcast(t.thread, Object{"type": "event_start", "event": Object{"type": "agent.message", "id": id}}, true)
	})
	for n, chunk := range chunks {
		s.mutate(func() {
			if chunk != "" && (s.faults.shouldDropDelta == nil || !s.faults.shouldDropDelta(n)) {
				s.broadcast(t.thread, Object{"type": "event_delta", "event_id": id,
					"delta": Object{"type": "content_delta", "index": 0, "content": textContent(chunk)[0]}}, true)
			}
		})
		afterChunk(n)
	}
	return id, end
}

// Call calls one tool, and waits for its result.
func (t *Turn) Call(name, input string) Result { return t.CallAll(Call{Name: name, Input: input})[0] }

// CallAll calls tools in one step, and waits for all their results.
func (t *Turn) CallAll(calls ...Call) []Result {
	s, session := t.s, t.session
	s.mu.Lock()
	defer s.mu.Unlock()
	uses := make([]*toolUse, len(calls))
	for i, call := range calls {
		uses[i] = t.startToolUse(call)
	}
	t.thread.blocked = true
	s.reportPendingCalls(session, t.thread)
	for len(session.listPendingCallIDs(t.thread)) > 0 && !session.isTerminated() && s.waitForChange(s.ctx) {
	}
	t.resume()
	results := make([]Result, len(uses))
	for i, pendingCall := range uses {
		results[i] = pendingCall.result
	}
	return results
}

func (t *Turn) startToolUse(call Call) *toolUse {
	pendingCall := &toolUse{thread: t.thread, custom: !slices.Contains(builtins, call.Name)}
	event := Object{"type": "agent.custom_tool_use", "name": call.Name, "input": json.RawMessage(cmp.Or(call.Input, "{}"))}
	if !pendingCall.custom {
		event["type"], event["evaluated_permission"] = "agent.tool_use", cmp.Or(call.Permission, "allow")
	} else if call.Permission != "" {
		event["evaluated_permission"] = call.Permission
	}
	pendingCall.needsConfirmation = call.Permission == "ask"
	t.countOutputToken()
	pendingCall.result.CallID = asString(t.s.emitEvent(t.thread, event)["id"])
	if t.thread != t.session.primary() {
		copied := maps.Clone(event)
		copied["session_thread_id"] = t.thread.id
		t.s.emitEvent(t.session.primary(), copied)
	}
	if call.Permission != "deny" {
		t.session.calls = append(t.session.calls, pendingCall)
	}
	return pendingCall
}

func (t *Turn) resume() {
	t.thread.blocked = false
	t.s.setRunning(t.session)
	t.s.setThreadStatus(t.session, t.thread, "running", nil)
}

// Delegate runs subagents concurrently, each on a new thread, and waits for all of them.
func (t *Turn) Delegate(subagents ...Subagent) {
	s, session := t.s, t.session
	var children sync.WaitGroup
	s.mutate(func() {
		t.thread.blocked = true
		for _, subagent := range subagents {
			agent := asObject(session.resource["agent"])
			if subagent.Agent != "" {
				agent = mustSucceed(s.getAgent(subagent.Agent, nil))
			}
			child := &Turn{SessionID: session.id, Message: t.Message, s: s, session: session, thread: s.addThread(session, agent, t.thread.id)}
			s.emitEvent(session.primary(), Object{"type": "session.thread_created", "session_thread_id": child.thread.id,
				"agent_name": agent["name"], "workflow_run_id": nil})
			child.resume()
			children.Go(func() {
				subagent.Model(child)
				s.mutate(func() {
					child.thread.blocked = true
					s.setThreadStatus(session, child.thread, "idle", Object{"type": "end_turn"})
					s.reportPendingCalls(session, child.thread)
				})
			})
		}
	})
	children.Wait()
	s.mutate(t.resume)
}
