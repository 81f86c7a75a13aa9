package mcpbridge

import (
	"testing"

	"github.com/executord/executord/secrets"
	"github.com/executord/executord/test/support/assert"
)

func TestMaskCoversKeysAndNumbersAndKeepsKeywords(t *testing.T) {
	redactor := secrets.NewRedactor()
	for _, value := range []string{"first-key-1", "second-key-2", "99887766", "text", "4711"} {
		redactor.Add("S", secrets.NewValue(value))
	}
	for msg, expected := range map[string]string{
		`{"id":99887766,"result":{"first-key-1":99887766,"second-key-2":[-99887766.5,true]}}`: `{"id":99887766,"result":` +
			`{"[redacted:S]":"[redacted:S]","[redacted:S]#2":["-[redacted:S].5",true]}}`,
		`{"id":1,"result":{"content":[{"type":"text","text":"a\ntext context t\u0065xt"}]}}`: `{"id":1,"result":` +
			`{"content":[{"type":"text","text":"a\n[redacted:S] context [redacted:S]"}]}}`,
		`{"id":1,"result":{"structuredContent":{"type":"text","pin":[4711,4711.5,47110]},"ttl":4711}}`: `{"id":1,"result":` +
			`{"structuredContent":{"type":"[redacted:S]","pin":["[redacted:S]",4711.5,47110]},"ttl":4711}}`,
	} {
		assert.Equal(t, string(MaskSecrets(redactor, []byte(msg))), expected)
	}
}
