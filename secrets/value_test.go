package secrets

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.yaml.in/yaml/v4"
)

const token = "tok_4f9a8b7c6d5e"

func newBufferLogger(out *bytes.Buffer) *zap.Logger {
	encoder := zapcore.NewJSONEncoder(zapcore.EncoderConfig{MessageKey: "msg"})
	return zap.New(zapcore.NewCore(encoder, zapcore.AddSync(out), zap.InfoLevel))
}

func TestValueCannotBePrinted(t *testing.T) {
	v := NewValue(token)
	type container struct {
		Public  Value
		private Value
		pointer *Value
		table   map[string]Value
		boxed   any
	}
	h := container{v, v, &v, map[string]Value{"k": v}, v}
	var out bytes.Buffer
	for _, subject := range []any{v, &v, h, &h, []Value{v}, map[string]any{"k": v}, newRedactorWith(token)} {
		for _, verb := range "vsqxXdtTpwcUbef" {
			for _, flag := range []string{"", "+", "#", "8.40"} {
				fmt.Fprintf(&out, "%"+flag+string(verb), subject)
			}
		}
		if err := errors.Join(json.NewEncoder(&out).Encode(subject), yaml.NewEncoder(&out).Encode(subject)); err != nil {
			t.Fatal(err)
		}
		newBufferLogger(&out).Info("m", zap.Any("any", subject), zap.Reflect("reflect", subject))
	}
	text := strings.ToLower(out.String())
	for _, leak := range []string{token, hex.EncodeToString([]byte(token))} {
		if i := strings.Index(text, leak); i >= 0 {
			t.Errorf("leaked after %s", text[max(i-200, 0):i])
		}
	}
	if v.Reveal() != token || !v.Equal(NewValue(token)) || v.Equal(Value{}) || fmt.Sprint(v) != "[redacted]" {
		t.Error("the value itself is wrong")
	}
}

func TestLoggerMasksEveryKindOfField(t *testing.T) {
	var out bytes.Buffer
	r := NewRedactor()
	log := r.Logger(newBufferLogger(&out)).With(zap.String("early", token))
	r.Add("S", NewValue(token))
	log.Debug("below the level")
	log.Info("saw "+token, zap.Error(errors.New(token)), zap.ByteString("bytes", []byte(token)), zap.Binary("binary", []byte(token+"!!")),
		zap.Strings("list", []string{token}), zap.Stringer("stringer", bytes.NewBufferString(token)),
		zap.Any("struct", struct{ A string }{token}), zap.Int("n", 7), zap.Strings("clean", []string{"a"}))
	const expected = `{"msg":"saw *","early":"*","error":"*","bytes":"*","binary":"\"*SEh\"",` +
		`"list":"[\"*\"]","stringer":"*","struct":"{\"A\":\"*\"}","n":7,"clean":["a"]}` + "\n"
	if got := strings.ReplaceAll(out.String(), Mask("S"), "*"); got != expected {
		t.Errorf("got  %swant %s", got, expected)
	}
}
