package apply

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/executord/executord/executor/claude/api"
	"github.com/executord/executord/proto/envelope"
)

var effortLevels = []string{"low", "medium", "high", "xhigh", "max"}

// Model is an agent's model and effort.
type Model struct {
	ID     string `json:"id"`
	Effort string `json:"effort,omitempty"` // empty for the model's default
}

func (m Model) String() string {
	return fmt.Sprintf("%s, effort %s", m.ID, cmp.Or(m.Effort, "default"))
}

func decodeModel(raw []byte) Model {
	model := envelope.Decode[struct {
		ID     string          `json:"id"`
		Effort json.RawMessage `json:"effort"` // a string, or an object with a type
	}](raw)
	effort := envelope.Decode[struct {
		Type string `json:"type"`
	}](model.Effort)
	return Model{ID: model.ID, Effort: cmp.Or(effort.Type, envelope.Text(model.Effort))}
}

// verifyEffort compares the stored effort with options.Effort. It does not compare ids, because the service resolves aliases.
func (m Model) verifyEffort(options Options) error {
	if options.Effort != "" && m.Effort != options.Effort {
		return fmt.Errorf("asked for effort %s, but the service stored %s", options.Effort, m)
	}
	return nil
}

// mergeModel returns the model object to send, or nil if it is unchanged, and the expected result. The
// service replaces the whole object, so its other fields, such as inference_geo, are sent again.
func mergeModel(current []byte, options Options) (map[string]json.RawMessage, Model) {
	previous := decodeModel(current)
	next := Model{ID: cmp.Or(options.Model, previous.ID), Effort: options.Effort}
	if next.ID == previous.ID && cmp.Or(next.Effort, previous.Effort) == previous.Effort {
		return nil, previous
	}
	fields := map[string]json.RawMessage{}
	for name, value := range envelope.Members(current) {
		fields[name] = value
	}
	fields["id"], fields["effort"] = envelope.Quote(next.ID), envelope.Quote(next.Effort)
	if next.Effort == "" {
		delete(fields, "effort") // the new model may not support the old level
	}
	return fields, next
}

// checkEffort rejects a level that the model does not support. If the service does not list the
// supported levels, validation is left to the update request.
func checkEffort(ctx context.Context, client *api.Client, current agent, options Options) error {
	if options.Effort == "" {
		return nil
	}
	if !slices.Contains(effortLevels, options.Effort) {
		return api.Invalidf("no effort level %q; choose one of %s", options.Effort, strings.Join(effortLevels, ", "))
	}
	id := cmp.Or(options.Model, decodeModel(current.Model).ID)
	var info json.RawMessage
	err := client.Get(ctx, api.Path("models", id), nil, &info)
	effort := envelope.Decode[struct {
		Capabilities struct {
			Effort json.RawMessage `json:"effort"`
		} `json:"capabilities"`
	}](info).Capabilities.Effort
	if err != nil || effort == nil {
		client.Log().Warn("the model's effort levels are unknown", zap.String("model", id), zap.Error(err))
		return ctx.Err()
	}
	levels := envelope.Decode[map[string]struct {
		Supported bool `json:"supported"`
	}](effort)
	supported := slices.DeleteFunc(slices.Clone(effortLevels), func(level string) bool { return !levels[level].Supported })
	if !slices.Contains(supported, options.Effort) {
		return api.Invalidf("%s has no effort level %s; it takes: %s", id, options.Effort, cmp.Or(strings.Join(supported, ", "), "none"))
	}
	return nil
}
