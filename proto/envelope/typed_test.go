package envelope_test

import (
	"encoding/json/jsontext"
	"testing"

	"github.com/executord/executord/proto/envelope"
	"github.com/executord/executord/test/support/assert"
)

type samplePayload struct {
	Count int            `json:"count,omitzero"`
	Name  string         `json:"name"`
	Value jsontext.Value `json:"value,omitzero"`
}

func TestTypedRoundTripKeepsRawValuesExact(t *testing.T) {
	const payload = `{"name":"<a>","value":{"z":9007199254740993,"z":1.0,"s":"\u00e9\ud800` + "\xff" + `"}}`
	assert.Equal(t, string(envelope.Marshal(envelope.Decode[samplePayload]([]byte(payload)))), payload)
}

func TestUnmarshalContinuesAfterAMemberOfTheWrongType(t *testing.T) {
	var decoded samplePayload
	assert.ErrorContains(t, envelope.Unmarshal([]byte(`{"count":"x","name":"a","Name":"b"}`), &decoded), "count")
	assert.Equal(t, decoded, samplePayload{Name: "a"})
}
