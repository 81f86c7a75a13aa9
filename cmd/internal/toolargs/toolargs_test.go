package toolargs

import (
	"encoding/json"
	"strings"
	"testing"
)

const schema = `{"type":"object","$defs":{"Id":{"type":"integer"},"Loop":{"anyOf":[{"$ref":"#/$defs/Loop"},{"$ref":"#/$defs/Loop"},{"type":"boolean"}]}},
"properties":{"s":{"type":"string"},"i":{"type":"integer"},"n":{"type":"number"},"b":{"type":"boolean"},"o":{"type":"object"},
"tags":{"type":"array","items":{"type":"string"}},"ids":{"type":["array","null"],"items":{"$ref":"#/$defs/Id"}},
"maybe":{"anyOf":[{"type":"string"},{"type":"null"}]},"level":{"enum":["1","2"]},"any":{},"loop":{"$ref":"#/$defs/Loop"}}}`

func encodeArgs(schema, stdin string, args ...string) (string, error) {
	arguments, err := Parse(args, strings.NewReader(stdin), 64)
	if err != nil {
		return "", err
	}
	input, err := arguments.Encode([]byte(schema))
	return string(input), err
}

func TestValuesAreTypedByTheSchema(t *testing.T) {
	for line, expected := range map[string]string{
		"":                                  `{}`,
		"s=007 i=7":                         `{"i":7,"s":"007"}`,
		"s=true b=true":                     `{"b":true,"s":"true"}`,
		`s="q"=x`:                           `{"s":"\"q\"=x"}`,
		"s=":                                `{"s":""}`,
		"i=123456789012345678901234567890":  `{"i":123456789012345678901234567890}`,
		"n=0.10000000000000000001":          `{"n":0.10000000000000000001}`,
		"n=-3":                              `{"n":-3}`,
		`o={"a":9007199254740993}`:          `{"o":{"a":9007199254740993}}`,
		"tags=1":                            `{"tags":["1"]}`,
		"tags=a tags=b ids=1 ids=2":         `{"ids":[1,2],"tags":["a","b"]}`,
		`tags=["a","b"] ids=null`:           `{"ids":null,"tags":["a","b"]}`,
		"maybe=5 level=1":                   `{"level":"1","maybe":"5"}`,
		"maybe=null any=5 loop=false":       `{"any":5,"loop":false,"maybe":null}`,
		"any=five":                          `{"any":"five"}`,
		`{"unlisted":12345678901234567890}`: `{"unlisted":12345678901234567890}`,
		"-":                                 `{"i":9007199254740993}`,
	} {
		if got, err := encodeArgs(schema, "\ufeff{\r\n  \"i\": 9007199254740993\r\n}\r\n", strings.Fields(line)...); got != expected {
			t.Errorf("%s: got %s, %v; expected %s", line, got, err, expected)
		}
	}
	if got, _ := encodeArgs(`{"additionalProperties":{"type":"string"}}`, "", "x=1"); got != `{"x":"1"}` {
		t.Errorf("an additional property: got %s", got)
	}
}

func TestInvalidArgumentErrorsNameTheCause(t *testing.T) {
	for line, expected := range map[string]string{
		"i=1.5":    `i must be a JSON integer, not "1.5"`,
		"i=007":    "i must be a JSON integer",
		"b=yes":    "b must be a JSON boolean",
		"ids=x":    "ids is an array, and each element must be a JSON integer",
		"s=a s=b":  "s is given more than once",
		"typo=1":   `no argument "typo"`,
		"word":     "neither NAME=VALUE",
		"s=\xff":   "UTF-8",
		`{"a": 1}`: "the only argument",
		`{"a":}`:   "not valid JSON",
		"-":        "limit of 64 bytes",
	} {
		_, err := encodeArgs(schema, strings.Repeat(" ", 65), strings.Fields(line)...)
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", line, err, expected)
		}
	}
}

func FuzzInputIsAnObject(f *testing.F) {
	f.Add(schema, `s=","name":"other`, "ids=[1]")
	f.Add(`{"properties":{"a":{"enum":[1, null],"const":{}}}}`, "a=1", "a=2")
	f.Fuzz(func(t *testing.T, schema, first, second string) {
		if !json.Valid([]byte(schema)) {
			return
		}
		var object map[string]json.RawMessage
		if input, err := encodeArgs(schema, "", first, second); err == nil && (json.Unmarshal([]byte(input), &object) != nil || len(object) > 2) {
			t.Errorf("the input is %s", input)
		}
	})
}
