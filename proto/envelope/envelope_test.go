package envelope

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

var seeds = []string{
	`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{"id":2,"n":[1.5e-3,-0,true,null]}}}`,
	`{"result":{"content":[{"text":"` + strings.Repeat(`é\n\"x\\\u00e9 plain run of text here `, 9) +
		`"}],"isError":true},"jsonrpc":"2.0","id":"a\u0062"}`,
	` [ {"method":"a"} , {"id":null,"error":{"code":-1}} ] `,
	`{"\u0069d":7,"id":8,"method":"x\/y"}`, `{}`, `[]`, `"s"`, `1`, ``, `{"a":01}`, `{"a":"\x"}`, "{\"a\":\"\t\"}", `{"a":1,}`, `{"a" 1}`,
}

// compareWithEncodingJSON checks that Scan and encoding/json agree on the validity and the members of msg.
func compareWithEncodingJSON(t *testing.T, msg []byte) {
	m, err := Scan(msg)
	if isSyntaxError := errors.As(err, new(*SyntaxError)); isSyntaxError == json.Valid(msg) {
		t.Fatalf("Scan(%q) = %v, but json.Valid says %v", msg, err, json.Valid(msg))
	}
	var members map[string]json.RawMessage
	if json.Unmarshal(msg, &members) != nil {
		return
	}
	for name, got := range map[string][]byte{"id": m.ID, "method": m.Method, "params": m.Params, "result": m.Result} {
		if !bytes.Equal(got, members[name]) {
			t.Fatalf("Scan(%q) found %s %q, expected %q", msg, name, got, members[name])
		}
	}
}

func FuzzScan(f *testing.F) {
	for _, seed := range seeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(compareWithEncodingJSON)
}

func TestScanAgreesWithEncodingJSONOnMutations(t *testing.T) {
	const alphabet = "\"\\{}[],:u0aeE.-+ \n\x00\x1f\x20\x21\x22\x23\x7f\x80\xa2\xdc\xff"
	random := rand.New(rand.NewPCG(1, 2))
	for range 30000 {
		msg := []byte(seeds[random.IntN(4)])
		for range random.IntN(3) {
			offset, c := random.IntN(len(msg)), alphabet[random.IntN(len(alphabet))]
			switch random.IntN(3) {
			case 0:
				msg[offset] = c
			case 1:
				msg = slices.Insert(msg, offset, c)
			default:
				msg = slices.Delete(msg, offset, offset+1)
			}
		}
		compareWithEncodingJSON(t, msg)
	}
}

func TestScanValidatesEveryByteAtEveryStringOffset(t *testing.T) {
	for _, filler := range []string{"a", `\n`} {
		for offset := range 80 {
			for c := range 256 {
				compareWithEncodingJSON(t, []byte(`"`+strings.Repeat(filler, offset)+string([]byte{byte(c)})+strings.Repeat("b", 70)+`"`))
			}
		}
	}
}

func TestDepthLimitMatchesEncodingJSON(t *testing.T) {
	for _, depth := range []int{MaxDepth - 2, MaxDepth - 1, 100 * MaxDepth} {
		compareWithEncodingJSON(t, []byte(`{"id":1,"result":{"a":`+strings.Repeat("[", depth)+strings.Repeat("]", depth)+`}}`))
	}
}

func TestScanClassifiesMessages(t *testing.T) {
	for msg, expected := range map[string]string{
		`{"id":0,"method":"a"}`:             "request",
		`{"id":null,"method":"a"}`:          "notification",
		`{"method":"a"}`:                    "notification",
		`{"id":"x","result":null}`:          "response",
		`{"id":null,"error":{}}`:            "response",
		`[{"method":"a"}]`:                  "batch",
		`{"id":{},"method":"a"}`:            "none",
		`{"id":1,"method":7}`:               "none",
		`{"result":1}`:                      "none",
		`{"level":"info","msg":"starting"}`: "none",
		`[1,2]`:                             "none",
	} {
		m, err := Scan([]byte(msg))
		kinds := map[string]bool{
			"none": errors.Is(err, ErrNotMessage), "batch": m.Batch,
			"request": err == nil && m.IsRequest(), "notification": err == nil && m.IsNotification(), "response": err == nil && m.IsResponse(),
		}
		for kind, matches := range kinds {
			if matches != (kind == expected) {
				t.Errorf("%s: %s is %v, expected only %s", msg, kind, matches, expected)
			}
		}
	}
}

func TestScanExtractsToolCallFields(t *testing.T) {
	m, _ := Scan([]byte(`{"id":1,"method":"tools\/call","params":{"arguments":{"name":"inner"},"name":"outer"}}`))
	if !m.Is("tools/call") || Text(m.Name) != "outer" || m.Ambiguous {
		t.Errorf("got %+v", m)
	}
	for msg, expected := range map[string]bool{`{"isError":true}`: true, `{"isError":false}`: false, `{"a":{"isError":true}}`: false} {
		if m, _ := Scan(Result([]byte("1"), []byte(msg))); m.IsError != expected {
			t.Errorf("%s: IsError is %v", msg, m.IsError)
		}
	}
	for _, msg := range []string{
		`{"method":"a","method":"b"}`, `{"method":"a","Method":"b"}`, `{"method":"a","params":{},"paramſ":{}}`,
		`{"method":"a","params":{"name":"x","name":"y"}}`, `{"method":"a","params":{"NAME":"y"}}`,
	} {
		if m, _ := Scan([]byte(msg)); !m.Ambiguous {
			t.Errorf("%s is not marked ambiguous", msg)
		}
	}
}

func TestBuiltMessagesCanBeTraversedAndEdited(t *testing.T) {
	msg := Request(Quote("é\n"), "m", []byte(`{"a":{"b":[1, "two" ,{}]}}`))
	var got []string
	for element := range Elements(Get(msg, "params", "a", "b")) {
		got = append(got, string(element))
	}
	if expected := []string{"1", `"two"`, "{}"}; !slices.Equal(got, expected) {
		t.Errorf("elements are %q, expected %q", got, expected)
	}
	replaced := ReplaceMember(msg, []byte("9007199254740993"), "params", "a")
	if expected := `{"jsonrpc":"2.0","id":"é\n","method":"m","params":{"a":9007199254740993}}`; string(replaced) != expected {
		t.Errorf("got %s, expected %s", replaced, expected)
	}
	const expected = `{"jsonrpc":"2.0","id":null,"error":{"code":-32008,"message":"a \"b\""}}`
	if got := string(Error(nil, -32008, `a "b"`)); got != expected {
		t.Errorf("got %s, expected %s", got, expected)
	}
}

func BenchmarkScan(b *testing.B) {
	random, randomBytes := rand.New(rand.NewPCG(1, 2)), make([]byte, 384<<10)
	words := []string{"alpha ", "beta\n", `"quoted" `, "\tindent", "naïve ", `C:\dir `}
	var text strings.Builder
	for i := range randomBytes {
		randomBytes[i] = byte(random.Uint32())
		if text.Len() < 512<<10 {
			text.WriteString(words[random.IntN(len(words))])
		}
	}
	payloads := map[string]string{"small": "hello", "text": text.String(), "base64": base64.StdEncoding.EncodeToString(randomBytes)}
	for name, payload := range payloads {
		msg := Result([]byte("12"), slices.Concat([]byte(`{"content":[{"type":"text","text":`), Quote(payload), []byte(`}]}`)))
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(msg)))
			for b.Loop() {
				if _, err := Scan(msg); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
