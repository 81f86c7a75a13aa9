package fakeclaude

import (
	"cmp"
	"slices"
)

func (s *session) findCall(id string) *toolUse {
	if i := slices.IndexFunc(s.calls, func(pendingCall *toolUse) bool { return pendingCall.result.CallID == id }); i >= 0 {
		return s.calls[i]
	}
	return nil
}

// listPendingCallIDs returns the IDs of thread t's pending calls, or of all threads' if t is nil.
func (s *session) listPendingCallIDs(t *thread) (ids []string) {
	for _, pendingCall := range s.calls {
		if t == nil || pendingCall.thread == t {
			ids = append(ids, pendingCall.result.CallID)
		}
	}
	return ids
}

func (s *session) interrupt() { s.calls, s.queuedMessages = nil, nil }

// applyToolResponse processes a confirmation or a result. A subagent's result is stored only on its thread.
func (s *Service) applyToolResponse(session *session, event Object) {
	pendingCall := session.findCall(cmp.Or(asString(event["tool_use_id"]), asString(event["custom_tool_use_id"])))
	if pendingCall == nil {
		return // completed earlier in the same request
	}
	if pendingCall.thread != session.primary() {
		event["session_thread_id"] = pendingCall.thread.id
	}
	if event["type"] == "user.tool_confirmation" {
		s.emitEvent(session.primary(), event)
		denied := pendingCall.needsConfirmation && event["result"] == "deny" // only the first confirmation applies
		pendingCall.needsConfirmation = false
		if !denied {
			return
		}
	} else {
		s.emitEvent(pendingCall.thread, event)
		pendingCall.result = Result{CallID: pendingCall.result.CallID, Completed: true, IsError: event["is_error"] == true,
			Text: contentText(event["content"]), Content: asArray(clone(event)["content"])}
	}
	session.calls = slices.DeleteFunc(session.calls, func(other *toolUse) bool { return other == pendingCall })
	if len(session.listPendingCallIDs(pendingCall.thread)) == 0 {
		pendingCall.thread.blocked = false
	}
	s.reportPendingCalls(session, pendingCall.thread)
}

// reportPendingCalls emits requires_action for thread t and, once every thread is blocked, for the session.
func (s *Service) reportPendingCalls(session *session, t *thread) {
	if ids := session.listPendingCallIDs(t); len(ids) > 0 {
		s.setThreadStatus(session, t, "idle", Object{"type": "requires_action", "event_ids": ids})
	}
	if ids := session.listPendingCallIDs(nil); len(ids) > 0 && !slices.ContainsFunc(session.threads, func(t *thread) bool { return !t.blocked }) {
		s.setIdle(session, Object{"type": "requires_action", "event_ids": ids})
	}
}

func (s *Service) setRunning(session *session) {
	if session.resource["status"] == "idle" {
		session.setStatus("running")
		s.emitEvent(session.primary(), Object{"type": "session.status_running"})
		s.publishWebhook("session.status_run_started", session.id)
	}
}

func (s *Service) setIdle(session *session, reason Object) {
	if !session.isTerminated() {
		session.setStatus("idle")
		s.emitEvent(session.primary(), Object{"type": "session.status_idle", "stop_reason": reason, "stop_details": nil})
		s.publishWebhook("session.status_idled", session.id)
	}
}

func (s *session) setStatus(status string) {
	s.resource["status"], s.resource["updated_at"], s.primary().resource["status"] = status, now(), status
}

// setThreadStatus emits a subagent's status event on its thread and on the primary thread.
func (s *Service) setThreadStatus(session *session, t *thread, status string, reason Object) {
	if t == session.primary() || session.isTerminated() {
		return
	}
	t.resource["status"] = status
	event := Object{"type": "session.thread_status_" + status, "session_thread_id": t.id, "agent_name": asObject(t.resource["agent"])["name"]}
	if reason != nil {
		event["stop_reason"], event["stop_details"] = reason, nil
	}
	s.emitEvent(session.primary(), s.emitEvent(t, event))
}
