package launch

import (
	"fmt"

	"github.com/executord/executord/executor/host/internal/workspace"
	"github.com/executord/executord/executor/host/settings"
)

// ensureHome returns the server's home, and creates it if it is missing.
func (s *server) ensureHome() (string, error) {
	// A home contains code, such as a launcher's downloads, so it is keyed by the command that populated it.
	identity := fmt.Sprintf("%q", append([]string{s.entry.Key, s.entry.Command}, s.entry.Args...))
	sessionIdentity := fmt.Sprint(identity, s.isGuarded())
	sessionDirs, home := s.sessionEnv.Workspace, s.serverPolicy.Home
	switch {
	case s.hasProjectHome():
		return s.store.EnsureAdoptedHome(fmt.Sprintf("%q %s", s.serverPolicy.ConfigProject, identity), identity)
	case home == settings.HomeUnspecified && s.serverPolicy.Local && sessionDirs.Homes.Lifetime == workspace.HomeWithWorkspace:
		return sessionDirs.EnsureResumableHome(sessionIdentity)
	case home != settings.HomeShared:
		return sessionDirs.EnsureServerHome(sessionIdentity)
	case s.serverPolicy.Local: // two projects may use one key for different servers
		return s.store.EnsureSharedHome(identity)
	case s.isPrivileged(): // separate from the home used while an entry's variables could affect its contents
		return s.store.EnsureAdoptedHome(s.entry.Key+" guarded", identity)
	case len(s.entry.SecretEnv) > 0: // a server that gets no secret starts in the workspace, so it may run any child's code
		return s.store.EnsureAdoptedHome(s.entry.Key+" with entry secret", identity)
	}
	return s.store.EnsureAdoptedHome(s.entry.Key, identity)
}

// hasProjectHome reports whether the server's home lasts between the runs of its config's project.
func (s *server) hasProjectHome() bool {
	return s.serverPolicy.Local && s.serverPolicy.Home == settings.HomeUnspecified &&
		s.sessionEnv.Workspace.Homes.Lifetime == workspace.HomePerProject
}

// MarkInstalled records that the server has started successfully.
func (p *Plan) MarkInstalled() { p.server.sessionEnv.Workspace.MarkInstalled(p.dirs.home) }
