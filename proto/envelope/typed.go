package envelope

import (
	"encoding/json/jsontext"
	"encoding/json/v2"

	jsonv1 "encoding/json"
)

// payloadOptions accept what the scanner accepts, and copy a jsontext.Value's strings and numbers unchanged.
var payloadOptions = json.JoinOptions(
	jsontext.AllowDuplicateNames(true),
	jsontext.AllowInvalidUTF8(true),
	jsontext.PreserveRawStrings(true),
)

// Marshal encodes value, which must be of a type that always encodes, and whose jsontext.Value fields
// must be valid JSON or empty with omitzero. It panics otherwise.
func Marshal(value any) jsontext.Value {
	data, err := json.Marshal(value, payloadOptions, json.Deterministic(true))
	if err != nil {
		panic("envelope.Marshal: " + err.Error())
	}
	return data
}

// Unmarshal decodes a peer's JSON into target. A member of the wrong type is skipped and reported in the
// error, and the other members are still decoded, so a caller may ignore the error and use the partial result.
func Unmarshal(data []byte, target any) error {
	return json.Unmarshal(data, target, payloadOptions, jsonv1.ReportErrorsWithLegacySemantics(true))
}

// Decode is Unmarshal for a caller that treats a missing or mistyped member as its zero value.
func Decode[T any](data []byte) T {
	var value T
	_ = Unmarshal(data, &value)
	return value
}
