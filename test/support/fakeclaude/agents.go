package fakeclaude

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Toolset returns the entry of an agent's tools that enables the built-in tools.
func Toolset() Object {
	return Object{"type": "agent_toolset_20260401", "configs": []any{},
		"default_config": Object{"enabled": true, "permission_policy": Object{"type": "always_allow"}}}
}

// CustomTool returns an entry of an agent's tools that takes any input.
func CustomTool(name string) Object {
	return Object{"type": "custom", "name": name, "description": "The tool " + name, "input_schema": Object{"type": "object"}}
}

// AddAgent creates an agent from the fields of an update request, and returns its ID. The defaults
// are the model Opus and the built-in tools.
func (s *Service) AddAgent(fields Object) (id string) {
	s.mutate(func() {
		id = s.newID("agent")
		first := Object{"type": "agent", "id": id, "version": 1, "name": id, "description": nil, "system": nil,
			"model": Object{"id": Opus, "effort": Object{"type": models[Opus].defaultEffort}}, "tools": []any{Toolset()}, "mcp_servers": []any{},
			"skills": []any{}, "metadata": Object{}, "multiagent": nil, "execution_identity": Object{"type": "service_account"},
			"created_at": now(), "updated_at": now(), "archived_at": nil}
		s.agents[id] = []Object{mustSucceed(s.applyAgentUpdate(first, clone(fields)))}
	})
	return id
}

// Agent returns an agent's latest version.
func (s *Service) Agent(id string) Object {
	return readLocked(s, func() Object { return clone(mustSucceed(s.getAgent(id, nil))) })
}

// ArchiveAgent archives an agent.
func (s *Service) ArchiveAgent(id string) {
	s.mutate(func() { mustSucceed(s.getAgent(id, nil))["archived_at"] = now() })
}

// UpdateAgent simulates an update request from another client.
func (s *Service) UpdateAgent(id string, fields Object) {
	s.mutate(func() { mustSucceed(s.updateAgent(id, clone(fields))) })
}

func (s *Service) registerAgentRoutes() {
	s.handle("GET /v1/agents/{agent_id}", apiKey, func(c *apiRequest) (any, *apiError) {
		if c.query.Has("version") {
			return s.getAgent(c.PathValue("agent_id"), c.query.Get("version"))
		}
		return s.getAgent(c.PathValue("agent_id"), nil)
	})
	s.handle("POST /v1/agents/{agent_id}", apiKey, func(c *apiRequest) (any, *apiError) { return s.updateAgent(c.PathValue("agent_id"), c.body) })
	s.handle("GET /v1/agents", apiKey, func(c *apiRequest) (any, *apiError) {
		var latest []Object
		for _, versions := range s.agents {
			latest = append(latest, versions[len(versions)-1])
		}
		return s.listResources(c, latest)
	})
	s.handle("GET /v1/models/{model_id}", apiKey, func(c *apiRequest) (any, *apiError) { return getModelInfo(c.PathValue("model_id")) })
}

// getAgent returns the given version of an agent, or the latest if version is nil. Versions are immutable.
func (s *Service) getAgent(id string, version any) (Object, *apiError) {
	versions := s.agents[id]
	n := len(versions)
	if version != nil {
		n, _ = strconv.Atoi(fmt.Sprint(version)) // 0 is not found
	}
	if n < 1 || n > len(versions) {
		return nil, newAPIError(404, "agent not found")
	}
	return versions[n-1], nil
}

func (s *Service) updateAgent(id string, fields Object) (Object, *apiError) {
	current, f := s.getAgent(id, nil)
	if f != nil {
		return nil, f
	}
	if version, ok := fields["version"]; ok && fmt.Sprint(version) != fmt.Sprint(current["version"]) {
		return nil, newAPIError(409, "the agent is at version %v, not %v", current["version"], version)
	}
	next, f := s.applyAgentUpdate(current, fields)
	if f != nil || bytes.Equal(encodeJSON(next), encodeJSON(current)) {
		return current, f
	}
	next["version"], next["updated_at"] = len(s.agents[id])+1, now()
	for _, member := range listSubagents(next["multiagent"]) {
		if member["id"] == id {
			member["version"] = next["version"]
		}
	}
	s.agents[id] = append(s.agents[id], next)
	return next, nil
}

// applyAgentUpdate returns a copy of current with fields applied. Omitted fields are unchanged.
func (s *Service) applyAgentUpdate(current, fields Object) (next Object, f *apiError) {
	next = clone(current)
	for name, value := range fields {
		switch name {
		case "version":
		case "model":
			next[name], f = resolveModel(asObject(current["model"]), value)
		case "metadata":
			f = mergeMetadata(asObject(next[name]), asObject(value))
		case "multiagent":
			next[name], f = value, s.resolveSubagents(current, value)
		case "tools":
			next[name], f = append([]any{}, asArray(value)...), checkTools(asArray(value))
		default:
			next[name] = value
		}
		if f != nil {
			return nil, f
		}
	}
	return next, nil
}

func mergeMetadata(stored, changes Object) *apiError {
	for key, value := range changes {
		if len(key) > 64 || len([]rune(asString(value))) > 512 {
			return newAPIError(400, "metadata keys are limited to 64 characters, and values to 512")
		}
		stored[key] = value
	}
	maps.DeleteFunc(stored, func(_ string, value any) bool { return value == nil })
	if len(stored) > 16 {
		return newAPIError(400, "metadata is limited to 16 keys")
	}
	return nil
}

func getSubagentLists(multiagent any) [][]any {
	m := asObject(multiagent)
	return [][]any{asArray(m["agents"]), asArray(asObject(m["subagents"])["predefined_agents"]), asArray(asObject(m["workflows"])["predefined_agents"])}
}

func listSubagents(multiagent any) (members []Object) {
	for _, entry := range slices.Concat(getSubagentLists(multiagent)...) {
		if asObject(entry)["type"] == "agent" {
			members = append(members, asObject(entry))
		}
	}
	return members
}

// resolveSubagents pins each agent reference in multiagent to a version, in place.
func (s *Service) resolveSubagents(self Object, multiagent any) *apiError {
	for _, list := range getSubagentLists(multiagent) {
		for i, entry := range list {
			member, f := self, (*apiError)(nil)
			if kind := asObject(entry)["type"]; kind == "advisor" {
				continue
			} else if kind != "self" {
				member, f = s.getAgent(cmp.Or(asString(entry), asString(asObject(entry)["id"])), asObject(entry)["version"])
			}
			if f != nil {
				return newAPIError(400, "multiagent: %s", f.message)
			}
			list[i] = Object{"type": "agent", "id": member["id"], "version": member["version"]}
		}
	}
	return nil
}

var (
	builtins     = []string{"bash", "read", "write", "edit", "glob", "grep", "web_fetch", "web_search"}
	propertyName = regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,64}$`)
)

// checkTools enforces the rules for custom tools that the OpenAPI file omits.
func checkTools(tools []any) *apiError {
	if len(tools) > 256 {
		return newAPIError(400, "an agent is limited to 256 tools")
	}
	usedNames := slices.Clone(builtins)
	for _, entry := range tools {
		tool := asObject(entry)
		if tool["type"] != "custom" {
			continue
		}
		name, schema := asString(tool["name"]), asObject(tool["input_schema"])
		if slices.Contains(usedNames, name) || strings.HasPrefix(name, "mcp__") || strings.HasPrefix(name, "ant__") {
			return newAPIError(400, "the tool name %s is reserved or repeated", name)
		}
		usedNames = append(usedNames, name)
		if schema["oneOf"] != nil || schema["anyOf"] != nil || schema["allOf"] != nil {
			return newAPIError(400, "%s: input_schema has a union at its top level", name)
		}
		if violation := findSchemaViolation(schema); violation != "" {
			return newAPIError(400, "%s: input_schema has %s", name, violation)
		}
	}
	return nil
}

func findSchemaViolation(schema any) (violation string) {
	for _, item := range asArray(schema) {
		violation = cmp.Or(violation, findSchemaViolation(item))
	}
	for keyword, value := range asObject(schema) {
		switch keyword {
		case "$ref", "$dynamicRef", "$recursiveRef":
			return "a reference"
		case "properties":
			for name, property := range asObject(value) {
				if !propertyName.MatchString(name) {
					return "the property name " + strconv.Quote(name)
				}
				violation = cmp.Or(violation, findSchemaViolation(property))
			}
		default:
			violation = cmp.Or(violation, findSchemaViolation(value))
		}
	}
	return violation
}
