package launch

import (
	"strings"

	"github.com/executord/executord/proto/envelope"
)

// formatYAMLString formats text as a YAML scalar that can be pasted into the settings.
func formatYAMLString(text string) string { return string(envelope.Quote(text)) }

// formatYAMLList formats items as a YAML flow sequence that can be pasted into the settings.
func formatYAMLList(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = formatYAMLString(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
