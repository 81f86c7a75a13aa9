package envelope

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
)

// Quote encodes s as a raw string.
func Quote(s string) []byte {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			var out bytes.Buffer
			encoder := json.NewEncoder(&out)
			encoder.SetEscapeHTML(false)
			_ = encoder.Encode(s) // a string always encodes
			return out.Bytes()[:out.Len()-1]
		}
	}
	return append(append(append(make([]byte, 0, len(s)+2), '"'), s...), '"')
}

// Request builds a request from a raw id and raw params. A nil id makes a notification; nil params are omitted.
func Request(id []byte, method string, params []byte) []byte {
	msg := make([]byte, 0, len(id)+len(method)+len(params)+48)
	msg = append(msg, `{"jsonrpc":"2.0",`...)
	if id != nil {
		msg = append(append(append(msg, `"id":`...), id...), ',')
	}
	msg = append(append(msg, `"method":`...), Quote(method)...)
	if params != nil {
		msg = append(append(msg, `,"params":`...), params...)
	}
	return append(msg, '}')
}

// Result builds a successful response from a raw id and a raw result.
func Result(id, result []byte) []byte { return buildResponse(id, `,"result":`, result) }

// Error builds an error response. A nil id is sent as null.
func Error(id []byte, code int, message string) []byte {
	body := strconv.AppendInt([]byte(`{"code":`), int64(code), 10)
	return buildResponse(id, `,"error":`, slices.Concat(body, []byte(`,"message":`), Quote(message), []byte("}")))
}

func buildResponse(id []byte, member string, body []byte) []byte {
	if id == nil {
		id = []byte("null")
	}
	return slices.Concat([]byte(`{"jsonrpc":"2.0","id":`), id, []byte(member), body, []byte("}"))
}
