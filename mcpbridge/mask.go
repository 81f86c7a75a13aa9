package mcpbridge

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/executord/executord/proto/envelope"
	"github.com/executord/executord/proto/mcp"
	"github.com/executord/executord/secrets"
)

// MaskSecrets returns a JSON-RPC message with the redactor's secrets masked in strings, keys and numbers.
// Ids, tool names and binary data are not masked, since changing them would break the protocol.
// If msg contains no secret, it is returned without a copy.
func MaskSecrets(redactor *secrets.Redactor, msg []byte) []byte {
	if redactor.FindInJSON(msg) == nil {
		return msg
	}
	m, err := envelope.Scan(msg)
	if err != nil {
		return []byte(redactor.String(string(msg)))
	}
	return maskMessage(redactor, msg, &m)
}

// CheckToolCall returns the error result for a tools/call request whose arguments contain a mask that
// the session has emitted, or nil for any other message.
func CheckToolCall(redactor *secrets.Redactor, m *envelope.Message) (response []byte) {
	if !redactor.HasEmittedMasks() || !m.IsRequest() || !m.Is(mcp.MethodCallTool) {
		return nil
	}
	err := redactor.CheckJSONInput(envelope.Get(m.Params, "arguments"))
	if err == nil {
		return nil
	}
	const format = `{"resultType":"complete","content":[{"type":"text","text":%s}],"isError":true}`
	return envelope.Result(m.ID, fmt.Appendf(nil, format, envelope.Quote(err.Error())))
}

// keywordMembers are the members of MCP and JSON Schema whose values are keywords, property names or
// opaque state. A weak secret such as "text" or "password" equals those by chance.
var keywordMembers = []string{
	"type", "role", "audience", "mimeType", "level", "mode", "status", "resultType", "cacheScope", "nextCursor", "requestState",
	"required", "format", "enum", "const", "$ref", "$schema",
}

// messageMasker masks one valid message.
type messageMasker struct {
	redactor *secrets.Redactor
	exempt   exemptions
	// originalKeys maps each masked key to its original, so that distinct keys stay distinct.
	originalKeys map[string]string
}

func maskMessage(redactor *secrets.Redactor, msg []byte, m *envelope.Message) []byte {
	masker := messageMasker{redactor, exemptions{}, map[string]string{}}
	dataLengths := map[*byte]int{} // of the members that contain the server's own data, by first byte
	routeMessages(msg, m, func(element []byte, m *envelope.Message) []byte {
		masker.exempt.addMessage(m)
		for _, data := range [][]byte{envelope.Get(m.Result, "structuredContent"), envelope.Get(m.Params, "data"), envelope.Get(m.Error, "data")} {
			if data != nil {
				dataLengths[&data[0]] = len(data)
			}
		}
		return element
	})
	masked := make([]byte, 0, len(msg))
	var lastKey []byte
	var end int
	for start, dataEnd := 0, 0; start < len(msg); start = end {
		dataEnd = max(dataEnd, start+dataLengths[&msg[start]])
		end = findTokenEnd(msg, start)
		token, isData := msg[start:end], start < dataEnd
		switch {
		case masker.exempt[&msg[start]]:
		case token[0] == '"' && bytes.HasPrefix(bytes.TrimLeft(msg[end:], " \t\r\n"), []byte(":")):
			lastKey, token = token[1:len(token)-1], masker.maskKey(token)
		case token[0] == '"':
			token = masker.maskString(token, isData || !slices.Contains(keywordMembers, string(lastKey)))
		case isNumberStart(token[0]):
			token = masker.maskNumber(token, isData)
		}
		masked = append(masked, token...)
	}
	return masked
}

// findTokenEnd returns the end of the string or number at msg[start], or start+1 for any other byte.
func findTokenEnd(msg []byte, start int) int {
	switch {
	case msg[start] == '"':
		return envelope.StringEnd(msg, start)
	case isNumberStart(msg[start]):
		return len(msg) - len(bytes.TrimLeft(msg[start:], "0123456789+-.eE"))
	}
	return start + 1
}

func isNumberStart(c byte) bool { return c == '-' || '0' <= c && c <= '9' }

// maskString returns the JSON string quoted with its secrets masked.
func (k messageMasker) maskString(quoted []byte, includeWeak bool) []byte {
	text, find := quoted[1:len(quoted)-1], k.redactor.FindStrongInJSON
	if includeWeak {
		find = k.redactor.FindInJSON
	}
	matches := find(text)
	if len(matches) == 0 {
		return quoted
	}
	masked, offset := []byte{'"'}, 0
	for _, match := range matches {
		from, to := alignToEscapes(text, offset, match)
		mask := envelope.Quote(k.redactor.EmitMask(match.Name))
		masked, offset = append(append(masked, text[offset:from]...), mask[1:len(mask)-1]...), to
	}
	return append(masked, quoted[1+offset:]...)
}

// maskKey masks an object key. If another key has the same masked form, it appends a number.
func (k messageMasker) maskKey(quoted []byte) []byte {
	masked := k.maskString(quoted, false)
	if bytes.Equal(masked, quoted) {
		return quoted
	}
	if original, exists := k.originalKeys[string(masked)]; exists && original != string(quoted) {
		masked = fmt.Appendf(masked[:len(masked)-1], `#%d"`, len(k.originalKeys)+1)
	}
	k.originalKeys[string(masked)] = string(quoted)
	return masked
}

// maskNumber returns a string in place of a number that contains a secret or, in data, equals a weak one.
func (k messageMasker) maskNumber(number []byte, isData bool) []byte {
	matches := k.redactor.FindInJSON(number)
	if len(matches) == 0 {
		return number
	}
	quoted := envelope.Quote(string(number))
	if masked := k.maskString(quoted, isData && matches[0].End-matches[0].Start == len(number)); !bytes.Equal(masked, quoted) {
		return masked
	}
	return number
}

// alignToEscapes widens match so that it splits no escape sequence. text[offset] must not be inside one.
func alignToEscapes(text []byte, offset int, match secrets.Match) (from, to int) {
	for from, to = offset, offset; to < match.End; {
		switch {
		case text[to] != '\\':
			to++
		case text[to+1] == 'u':
			to += 6
		default:
			to += 2
		}
		if to <= match.Start {
			from = to
		}
	}
	return from, to
}

// exemptions is the set of values that are never masked, keyed by the address of the first byte.
type exemptions map[*byte]bool

func (e exemptions) add(spans ...[]byte) {
	for _, span := range spans {
		if span != nil {
			e[&span[0]] = true
		}
	}
}

func (e exemptions) addMessage(m *envelope.Message) {
	e.add(m.Version, m.ID, m.Method)
	for _, body := range [][]byte{m.Params, m.Result} {
		for key, value := range envelope.Members(body) {
			e.addMember(key, value)
		}
	}
}

func (e exemptions) addMember(key string, value []byte) {
	switch key {
	case "requestId", mcp.MetaProgressToken, "protocolVersion":
		e.add(value)
	case "_meta":
		e.add(envelope.Get(value, mcp.MetaSubscriptionID), envelope.Get(value, mcp.MetaProgressToken))
	case "tools", "prompts":
		for item := range envelope.Elements(value) {
			e.add(envelope.Get(item, "name"))
		}
	case "content", "contents":
		e.addContent(value)
	case "messages":
		for message := range envelope.Elements(value) {
			e.addContent(envelope.Get(message, "content"))
		}
	}
}

// addContent exempts the binary data of one content block, or of a list of them.
func (e exemptions) addContent(content []byte) {
	addBlock := func(block []byte) {
		if kind := envelope.Text(envelope.Get(block, "type")); kind == "image" || kind == "audio" {
			e.add(envelope.Get(block, "data"))
		}
		e.add(envelope.Get(block, "blob"), envelope.Get(block, "resource", "blob"))
	}
	addBlock(content)
	for block := range envelope.Elements(content) {
		addBlock(block)
	}
}
