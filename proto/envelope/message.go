// Package envelope reads and builds JSON-RPC messages without decoding their payloads.
// Every []byte it returns from a message is a subslice of that message, not a copy.
package envelope

import (
	"bytes"
	"errors"
	"fmt"
)

// MaxDepth is the deepest nesting that Scan accepts.
const MaxDepth = 10000

// ErrNotMessage reports valid JSON that is neither a JSON-RPC message nor a batch.
var ErrNotMessage = errors.New("not a JSON-RPC message")

// SyntaxError reports bytes that are not JSON, or are nested deeper than MaxDepth.
type SyntaxError struct{ Offset int }

func (e *SyntaxError) Error() string {
	return fmt.Sprintf("not JSON (or nested over %d deep) at byte %d", MaxDepth, e.Offset)
}

// Message holds a message's top-level members as raw JSON; an absent one is nil.
// If a member is repeated, the last occurrence is used.
type Message struct {
	Version, ID, Method, Params, Result, Error []byte
	// IDSpan locates ID in the message, for Splice.
	IDSpan Span
	// Name is params.name and IsError is result.isError: the audited fields of a tool call.
	Name    []byte
	IsError bool
	// ResultType is result.resultType, which distinguishes a final result from an intermediate one.
	ResultType []byte
	// Ambiguous is set if method, params or params.name is repeated or differs in letter case,
	// which JSON parsers interpret inconsistently.
	Ambiguous bool
	// Batch is set for an array. Iterate over it with Elements and scan each element.
	Batch bool

	resultShape  resultShape
	paramsOffset int
}

// IsRequest reports whether m expects a response.
func (m *Message) IsRequest() bool { return m.Method != nil && m.hasID() }

// IsNotification reports whether m is a call that expects no response.
func (m *Message) IsNotification() bool { return m.Method != nil && !m.hasID() }

// IsResponse reports whether m is a result or an error.
func (m *Message) IsResponse() bool { return m.Method == nil && (m.Result != nil || m.Error != nil) }

// Is reports whether m calls method, however the name is escaped.
func (m *Message) Is(method string) bool { return string(unquote(m.Method)) == method }

func (m *Message) hasID() bool { return m.ID != nil && m.ID[0] != 'n' }

// FindParam follows path from params and returns the offsets in the message of the value there, or the zero Span.
func (m *Message) FindParam(path ...string) Span {
	span := FindSpan(m.Params, path...)
	if span.IsZero() {
		return span
	}
	return Span{m.paramsOffset + span.Start, m.paramsOffset + span.End}
}

// Scan checks that msg is JSON and finds its top-level members, in one pass.
// With ErrNotMessage it still returns the members it found.
func Scan(msg []byte) (Message, error) {
	var m Message
	start := skipSpace(msg, 0)
	var end int
	if start < len(msg) && msg[start] == '{' {
		end = m.scanObject(msg, start)
	} else {
		end = skipValue(msg, start, 0)
	}
	if end < 0 {
		return Message{}, &SyntaxError{Offset: ^end}
	}
	if end = skipSpace(msg, end); end < len(msg) {
		return Message{}, &SyntaxError{Offset: end}
	}
	m.Batch = msg[start] == '[' && msg[skipSpace(msg, start+1)] == '{'
	if !m.Batch && !m.isWellFormed() {
		return m, ErrNotMessage
	}
	return m, nil
}

func (m *Message) isWellFormed() bool {
	if m.ID != nil {
		switch m.ID[0] {
		case '{', '[', 't', 'f':
			return false
		}
	}
	if m.Method != nil {
		return m.Method[0] == '"'
	}
	return m.ID != nil && m.IsResponse()
}

func (m *Message) scanObject(b []byte, i int) int {
	end := scanMembers(b, i, func(key []byte, start int) int {
		name := unquote(key)
		end := m.skipMember(b, name, start)
		if end >= 0 {
			m.recordMember(name, b[start:end], Span{start, end})
		}
		return end
	})
	// Some encoders write both members and leave the unused one null.
	if m.Result != nil && string(m.Error) == "null" {
		m.Error = nil
	}
	return end
}

// skipMember skips a top-level value, and records the relevant direct members of params and result.
func (m *Message) skipMember(b, name []byte, start int) int {
	inParams := string(name) == "params"
	if !inParams && string(name) != "result" || start >= len(b) || b[start] != '{' {
		return skipValue(b, start, 1)
	}
	return scanMembers(b, start, func(key []byte, start int) int {
		end := skipValue(b, start, 2)
		switch memberName := unquote(key); {
		case end < 0:
		case inParams && bytes.EqualFold(memberName, []byte("name")):
			m.Ambiguous = m.Ambiguous || m.Name != nil || string(memberName) != "name"
			m.Name = b[start:end]
		case !inParams && string(memberName) == "isError":
			m.IsError = b[start] == 't'
			m.resultShape |= classifyResultMember(memberName, b[start])
		case !inParams && string(memberName) == "resultType":
			m.ResultType = b[start:end]
		case !inParams:
			m.resultShape |= classifyResultMember(memberName, b[start])
		}
		return end
	})
}

func (m *Message) recordMember(name, value []byte, span Span) {
	switch string(name) {
	case "jsonrpc":
		m.Version = value
	case "id":
		m.ID, m.IDSpan = value, span
	case "method":
		m.Ambiguous = m.Ambiguous || m.Method != nil
		m.Method = value
	case "params":
		m.Ambiguous = m.Ambiguous || m.Params != nil
		m.Params, m.paramsOffset = value, span.Start
	case "result":
		m.Result = value
	case "error":
		m.Error = value
	default:
		m.Ambiguous = m.Ambiguous || bytes.EqualFold(name, []byte("method")) || bytes.EqualFold(name, []byte("params"))
	}
}
