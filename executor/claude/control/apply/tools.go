package apply

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"strings"

	"github.com/executord/executord/executor/claude/api"
	"github.com/executord/executord/mcpbridge/toolset"
	"github.com/executord/executord/proto/envelope"
)

// The service's limits.
const (
	maxTools         = 256
	maxMetadataKeys  = 16
	maxMetadataValue = 512
)

// serverKeysEntry is the metadata entry with the comma-separated keys of the servers that apply manages.
// A long list continues in entries with a numeric suffix.
const serverKeysEntry = "executord_servers"

// ToolChanges is the difference between an agent's tools and the servers'.
type ToolChanges struct {
	Added     []string `json:"added"`
	Changed   []string `json:"changed"`
	Removed   []string `json:"removed"`
	Unchanged int      `json:"unchanged"`
	Unmanaged int      `json:"foreign"` // entries that apply does not manage; all are preserved

	Adapted  []Note `json:"adapted"`  // by tool
	Excluded []Note `json:"left_out"` // by server
	Failed   []Note `json:"failed"`   // by server; its tools already on the agent are preserved
}

// Note is a diagnostic about a tool or a server.
type Note struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// toolEntry is an element of an agent's tools.
type toolEntry struct {
	Type             string          `json:"type"`
	Name             string          `json:"name"`
	Description      string          `json:"description"`
	InputSchema      json.RawMessage `json:"input_schema,omitzero"`
	PermissionPolicy json.RawMessage `json:"permission_policy,omitzero"`
}

// mergeTools returns the agent's complete new tool list, or nil if it is unchanged. Existing entries keep their order.
func mergeTools(current agent, servers []toolset.Status) ([]json.RawMessage, ToolChanges, error) {
	changes := ToolChanges{Added: []string{}, Changed: []string{}, Removed: []string{}, Adapted: []Note{}, Excluded: []Note{}, Failed: []Note{}}
	managedPrefixes, failedPrefixes, desiredTools := map[string]bool{}, map[string]bool{}, map[string]*toolset.Tool{}
	for _, key := range readServerKeys(current.Metadata) {
		managedPrefixes[toolset.Unprefixed.Prefix(key)] = true
	}
	for _, server := range servers {
		prefix := toolset.Unprefixed.Prefix(server.Key)
		managedPrefixes[prefix], failedPrefixes[prefix] = true, server.State != toolset.Ready
		changes.addNotes(server)
		for _, tool := range server.Tools {
			desiredTools[tool.Name] = tool
		}
	}

	merged := []json.RawMessage{}
	for _, entry := range current.Tools {
		existing := envelope.Decode[toolEntry](entry)
		name := existing.Name
		key, _, hasPrefix := strings.Cut(name, "__")
		switch tool := desiredTools[name]; {
		case existing.Type != "custom" || !hasPrefix || !managedPrefixes[key+"__"]:
			changes.Unmanaged++
		case failedPrefixes[key+"__"] || tool != nil && matchesTool(existing, tool):
			changes.Unchanged++
		case tool == nil:
			changes.Removed = append(changes.Removed, name)
			continue
		default:
			changes.Changed, entry = append(changes.Changed, name), encodeDeclaration(tool, existing.PermissionPolicy)
		}
		delete(desiredTools, name)
		merged = append(merged, entry)
	}
	var counts []string
	for _, server := range servers {
		counts = append(counts, fmt.Sprintf("%s has %d", server.Key, len(server.Tools)))
		for _, tool := range server.Tools {
			if desiredTools[tool.Name] != nil {
				changes.Added, merged = append(changes.Added, tool.Name), append(merged, encodeDeclaration(tool, nil))
			}
		}
	}
	if len(merged) > maxTools {
		return nil, changes, api.Invalidf("the agent would have %d tools, and the service takes %d (%s; %d are not ours); "+
			"switch some off in the config, or share the servers among subagents",
			len(merged), maxTools, strings.Join(counts, ", "), changes.Unmanaged)
	}
	if len(changes.Added)+len(changes.Changed)+len(changes.Removed) == 0 {
		merged = nil
	}
	return merged, changes, nil
}

func (c *ToolChanges) addNotes(server toolset.Status) {
	if server.State != toolset.Ready {
		c.Failed = append(c.Failed, Note{server.Key, server.Reason})
	}
	if server.DisabledCount > 0 {
		c.Excluded = append(c.Excluded, Note{server.Key, fmt.Sprintf("the config switches off %d of its tools", server.DisabledCount)})
	}
	for _, tool := range server.Tools {
		if reasons := describeAdaptations(tool); len(reasons) > 0 {
			c.Adapted = append(c.Adapted, Note{tool.Name, strings.Join(reasons, "; ")})
		}
	}
}

// describeAdaptations lists how the declaration of tool differs from the definition that its server listed.
func describeAdaptations(tool *toolset.Tool) (reasons []string) {
	if tool.Name != tool.Server+"__"+tool.OriginalName {
		reasons = append(reasons, fmt.Sprintf("renamed from %q of server %s", tool.OriginalName, tool.Server))
	}
	originalSchema := envelope.Decode[struct {
		InputSchema json.RawMessage `json:"inputSchema"`
	}](tool.Raw).InputSchema
	if isSameSchema(originalSchema, tool.InputSchema) {
		return reasons
	}
	var repairs []string
	if bytes.Contains(originalSchema, []byte(`"$ref"`)) {
		repairs = append(repairs, "references inlined")
	}
	keywords := maps.Collect(envelope.Members(originalSchema))
	for _, union := range []string{"oneOf", "anyOf", "allOf"} {
		if keywords[union] != nil {
			repairs = append(repairs, "top-level "+union+" merged into one object")
		}
	}
	repairedProperties := envelope.Decode[struct {
		Properties map[string]json.RawMessage `json:"properties"`
	}](tool.InputSchema).Properties
	for name := range envelope.Members(keywords["properties"]) {
		if repairedProperties[name] == nil {
			repairs = append(repairs, fmt.Sprintf("property %q renamed", name))
		}
	}
	if repairs == nil {
		repairs = []string{"keywords that a model does not take were dropped or corrected"}
	}
	return append(reasons, "schema repaired: "+strings.Join(repairs, ", "))
}

// encodeDeclaration returns the entry for tool. policy is the permission policy of the entry that it replaces, or nil.
func encodeDeclaration(tool *toolset.Tool, policy json.RawMessage) json.RawMessage {
	return envelope.Marshal(toolEntry{
		Type: "custom", Name: tool.Name, Description: tool.Description, InputSchema: tool.InputSchema, PermissionPolicy: policy,
	})
}

func matchesTool(entry toolEntry, tool *toolset.Tool) bool {
	return entry.Description == tool.Description && isSameSchema(entry.InputSchema, tool.InputSchema)
}

// isSameSchema ignores whitespace, key order and an empty "properties". It compares numbers by their text.
func isSameSchema(a, b []byte) bool {
	var values [2]map[string]any
	for i, raw := range [][]byte{a, b} {
		decoder := json.NewDecoder(bytes.NewReader(raw))
		decoder.UseNumber()
		if decoder.Decode(&values[i]) != nil {
			return false
		}
		if properties, ok := values[i]["properties"].(map[string]any); ok && len(properties) == 0 {
			delete(values[i], "properties")
		}
	}
	return reflect.DeepEqual(values[0], values[1])
}

func formatEntryName(n int) string {
	if n == 0 {
		return serverKeysEntry
	}
	return fmt.Sprintf("%s_%d", serverKeysEntry, n+1)
}

func readServerKeys(metadata map[string]string) (keys []string) {
	for n := range maxMetadataKeys {
		keys = append(keys, strings.FieldsFunc(metadata[formatEntryName(n)], func(r rune) bool { return r == ',' })...)
	}
	return keys
}

// diffServerKeys returns the metadata changes that record the keys of servers. A nil value deletes an entry.
func diffServerKeys(metadata map[string]string, servers []toolset.Status) (map[string]*string, error) {
	var values []string
	for _, server := range servers {
		if last := len(values) - 1; last >= 0 && len(values[last])+len(",")+len(server.Key) <= maxMetadataValue {
			values[last] += "," + server.Key
		} else {
			values = append(values, server.Key)
		}
	}
	changes, total := map[string]*string{}, len(metadata)+len(values)
	for n := range maxMetadataKeys {
		name := formatEntryName(n)
		current, present := metadata[name]
		if present {
			total--
			changes[name] = nil
		}
		if n < len(values) {
			changes[name] = &values[n]
			if current == values[n] {
				delete(changes, name)
			}
		}
	}
	if total > maxMetadataKeys {
		return nil, api.Invalidf("the agent's metadata has no room for %s, which records the servers that apply manages: "+
			"the limit is %d entries; remove %d",
			serverKeysEntry, maxMetadataKeys, total-maxMetadataKeys)
	}
	return changes, nil
}

// CheckComplete returns an error if a server failed, so that its tools could not be updated.
func (c ToolChanges) CheckComplete() error {
	if len(c.Failed) == 0 {
		return nil
	}
	var keys []string
	for _, note := range c.Failed {
		keys = append(keys, note.Name)
	}
	return fmt.Errorf("could not list the tools of %s; those already on the agent are unchanged; fix the server and apply again",
		strings.Join(keys, ", "))
}
