package host

import "github.com/executord/executord/executor/host/internal/workspace"

// HomeOptions configure the homes of one session's servers. With the zero value, they are removed when it closes.
type HomeOptions = workspace.HomeOptions

// The values of HomeOptions.Lifetime. They apply to a local config's servers that have no `home` key.
const (
	HomeWithWorkspace = workspace.HomeWithWorkspace
	HomePerProject    = workspace.HomePerProject
)
