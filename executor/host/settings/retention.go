package settings

import (
	"time"

	"github.com/executord/executord/executor/host/internal/workspace"
	"github.com/executord/executord/mcpbridge/config/document"
)

// KeepForever is the value of Workspaces.Keep for `keep: never`: workspaces never expire.
const KeepForever = workspace.KeepForever

func (p *parser) parseRetention(n *document.Node) time.Duration {
	if n.Text == "never" {
		return KeepForever
	}
	return p.parseDuration(n)
}
