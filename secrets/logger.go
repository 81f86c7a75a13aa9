package secrets

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Logger returns a logger that masks its messages and fields as String does.
// Fields that were already attached to log are not masked.
func (r *Redactor) Logger(log *zap.Logger) *zap.Logger {
	return log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
		return &maskingCore{Core: core, redactor: r}
	}))
}

type maskingCore struct {
	zapcore.Core
	redactor *Redactor
	// contextFields are masked at each write, so that they also hide a secret that is added later.
	contextFields []zapcore.Field
}

func (c *maskingCore) With(fields []zapcore.Field) zapcore.Core {
	return &maskingCore{c.Core, c.redactor, slices.Concat(c.contextFields, fields)}
}

func (c *maskingCore) Check(entry zapcore.Entry, checkedEntry *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !c.Enabled(entry.Level) {
		return checkedEntry
	}
	return checkedEntry.AddCore(entry, c)
}

func (c *maskingCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	entry.Message = c.redactor.String(entry.Message)
	// The inner core's Check applies sampling and selects the branches of a tee.
	checkedEntry := c.Core.Check(entry, nil)
	if checkedEntry == nil {
		return nil
	}
	maskedFields := make([]zapcore.Field, 0, len(c.contextFields)+len(fields))
	for _, field := range slices.Concat(c.contextFields, fields) {
		maskedFields = c.appendField(maskedFields, field)
	}
	checkedEntry.Write(maskedFields...)
	return nil
}

func (c *maskingCore) appendField(maskedFields []zapcore.Field, field zapcore.Field) []zapcore.Field {
	switch {
	case field.Type == zapcore.StringType:
		field.String = c.redactor.String(field.String)
		return append(maskedFields, field)
	case field.Interface == nil, field.Type == zapcore.TimeType:
		return append(maskedFields, field)
	}
	// One field may produce several keys, as an error with causes does.
	encoder := zapcore.NewMapObjectEncoder()
	field.AddTo(encoder)
	var replacement []zapcore.Field
	hasSecret := false
	for _, key := range slices.Sorted(maps.Keys(encoder.Fields)) {
		value := encoder.Fields[key]
		text := formatValue(value)
		if maskedText := c.redactor.String(text); maskedText != text {
			value, hasSecret = maskedText, true
		}
		replacement = append(replacement, zap.Any(key, value))
	}
	if hasSecret {
		return append(maskedFields, replacement...)
	}
	return append(maskedFields, field)
}

func formatValue(value any) string {
	if text, ok := value.(string); ok {
		return text
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return fmt.Sprint(value)
	}
	return string(encoded)
}
