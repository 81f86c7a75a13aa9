package proto

import "encoding/json"

// The methods of a built-in tool's call:
//
//	H→E tool.call      the response only acknowledges it; a repeated id is accepted and not run again
//	E→H tool.progress  any number of times
//	H→E tool.cancel    a result still follows
//	E→H tool.result    resent until accepted, across reconnects
const (
	MethodToolCall     = "tool.call"
	MethodToolProgress = "tool.progress"
	MethodToolCancel   = "tool.cancel"
	MethodToolResult   = "tool.result"
)

// MaxToolCallIDBytes bounds a tool_call_id.
const MaxToolCallIDBytes = 256

// ToolCallRef identifies a call.
type ToolCallRef struct {
	SessionID  string `json:"session_id"`
	ToolCallID string `json:"tool_call_id"`
}

// ToolCallParams requests a call. H has already obtained any approval.
type ToolCallParams struct {
	ToolCallRef
	Tool     string          `json:"tool"`
	Input    json.RawMessage `json:"input"`
	Deadline Millis          `json:"deadline_ms,omitempty"` // from receipt
}

// ToolCallResult acknowledges a call.
type ToolCallResult struct {
	Accepted bool `json:"accepted"`
	// Answered is an executord extension: the call is a duplicate whose result was accepted, so no result follows.
	Answered bool `json:"answered,omitempty"`
}

// ToolProgressParams reports a call's progress.
type ToolProgressParams struct {
	ToolCallRef
	Message string `json:"message"`
}

// ToolCancelParams asks E to stop a call.
type ToolCancelParams struct {
	ToolCallRef
	Reason string `json:"reason,omitempty"`
}

// ToolCancelResult is the result of tool.cancel. Canceled is false for an unknown or completed call.
type ToolCancelResult struct {
	Canceled bool `json:"canceled"`
}

// The outcomes of a call.
const (
	OutcomeSucceeded = "succeeded"
	OutcomeFailed    = "failed"
	OutcomeCanceled  = "canceled"
)

// ToolResultParams is a call's single result.
type ToolResultParams struct {
	ToolCallRef
	Outcome   string         `json:"outcome"`
	IsError   bool           `json:"is_error"`
	Content   []ContentBlock `json:"content"`
	Duration  Millis         `json:"duration_ms,omitempty"`
	Artifacts []Artifact     `json:"artifacts,omitempty"`
}

// The content block types that executord sends.
const (
	ContentText     = "text"
	ContentImage    = "image"
	ContentArtifact = "artifact"
)

// ContentBlock is one element of a result's content.
type ContentBlock struct {
	Type       string `json:"type"`
	Text       string `json:"text,omitempty"`
	Data       []byte `json:"data,omitempty"`
	MIMEType   string `json:"mime_type,omitempty"`
	ArtifactID string `json:"artifact_id,omitempty"`
}

// An artifact is posted as raw bytes, with these headers, before the result that refers to it.
const (
	HeaderSessionID      = "X-BMA-Session-ID"
	HeaderArtifactDigest = "X-BMA-Artifact-Digest" // sha256:<hex>
	HeaderArtifactName   = "X-BMA-Artifact-Name"

	MaxArtifactBytes = 16 << 20
)

// Artifact describes uploaded bytes.
type Artifact struct {
	ArtifactID string `json:"artifact_id"`
	MIMEType   string `json:"mime_type"`
	SizeBytes  int64  `json:"size_bytes"`
	Digest     string `json:"digest"`
	Name       string `json:"name,omitempty"`
	CreatedAt  string `json:"created_at,omitempty"`
}

// ArtifactsCapability advertises that results may refer to artifacts.
type ArtifactsCapability struct {
	Upload   bool  `json:"upload"`
	MaxBytes int64 `json:"max_bytes,omitempty"`
}
