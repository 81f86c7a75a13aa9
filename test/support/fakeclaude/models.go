package fakeclaude

import (
	"cmp"
	"slices"
)

// The models that the fake supports. Their effort levels are fictitious, and differ on purpose.
const (
	Opus   = "claude-opus-5-5"   // every level; high by default
	Sonnet = "claude-sonnet-4-6" // no xhigh; medium by default
)

var models = map[string]struct {
	defaultEffort string
	levels        []string
}{
	Opus:   {"high", []string{"low", "medium", "high", "xhigh", "max"}},
	Sonnet: {"medium", []string{"low", "medium", "high", "max"}},
}

// resolveModel replaces stored with request. An omitted effort is preserved if the model ID is unchanged.
func resolveModel(stored Object, request any) (Object, *apiError) {
	next := asObject(request)
	if next == nil {
		next = Object{"id": request}
	}
	model, ok := models[asString(next["id"])]
	if !ok {
		return nil, newAPIError(400, "unknown model %v", next["id"])
	}
	level := cmp.Or(asString(next["effort"]), asString(asObject(next["effort"])["type"]))
	if level == "" && stored["id"] == next["id"] {
		level = asString(asObject(stored["effort"])["type"])
	}
	level = cmp.Or(level, model.defaultEffort)
	if !slices.Contains(model.levels, level) {
		return nil, newAPIError(400, "%v does not support effort %s", next["id"], level)
	}
	next["effort"] = Object{"type": level}
	return next, nil
}

func getModelInfo(id string) (any, *apiError) {
	model, ok := models[id]
	if !ok {
		return nil, newAPIError(404, "model not found")
	}
	supported := Object{"supported": true}
	effort := Object{"supported": true}
	for _, level := range models[Opus].levels {
		effort[level] = Object{"supported": slices.Contains(model.levels, level)}
	}
	return Object{"type": "model", "id": id, "display_name": id, "created_at": now(), "lifecycle": "active", "line": nil,
		"allowed_fallback_models": nil, "deprecated_at": nil, "retires_at": nil, "max_input_tokens": nil, "max_tokens": nil,
		"capabilities": Object{"effort": effort, "async_tools": supported, "batch": supported, "citations": supported,
			"code_execution": supported, "compaction": nil,
			"image_input": supported, "pdf_input": supported, "structured_outputs": supported,
			"context_management": Object{"supported": false, "clear_thinking_20251015": nil, "clear_tool_uses_20250919": nil, "compact_20260112": nil},
			"server_tools":       Object{"supported": true, "code_execution": supported, "web_search": supported},
			"thinking": Object{"supported": true, "types": Object{"adaptive": supported, "between_tools": supported,
				"disabled": supported, "enabled": supported}},
		}}, nil
}
