package measure

import (
	"encoding/base64"
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/executord/executord/proto/envelope"
)

const payloadSize = 512 << 10

// ProgressNotificationCount is how many notifications precede the result of the echo server's tool "progress".
const ProgressNotificationCount = 10000

// Payload returns a 512 KiB raw JSON string of the given kind: text (with many escapes), base64 or unicode.
// It returns nil for any other kind.
func Payload(kind string) []byte {
	if payload := payloads[kind]; payload != nil {
		return payload()
	}
	return nil
}

var payloads = map[string]func() []byte{
	"text": newTextGenerator("if err != nil {\n", "\treturn ", `fmt.Errorf("open %q") `, "the quick brown fox ", "naïve ",
		`C:\Users\x `, "}\n\n"),
	"unicode": newTextGenerator("日本語のテキスト", "。", "Привет, мир ", "🙂", "العربية ", "\n"),
	"base64": sync.OnceValue(func() []byte {
		randomBytes := make([]byte, payloadSize/4*3)
		_, _ = rand.NewChaCha8([32]byte{}).Read(randomBytes) // never fails
		return envelope.Quote(base64.StdEncoding.EncodeToString(randomBytes))
	}),
}

func newTextGenerator(words ...string) func() []byte {
	return sync.OnceValue(func() []byte {
		var text strings.Builder
		for random := rand.New(rand.NewPCG(1, 1)); text.Len() < payloadSize; {
			text.WriteString(words[random.IntN(len(words))])
		}
		return envelope.Quote(text.String())
	})
}
