package gateway

import (
	"errors"
	"slices"

	"go.uber.org/zap"

	"github.com/executord/executord/executor/host"
)

// listCodeChanges returns the changed code of the active config's servers that awaits confirmation.
func (p *ControlPlane) listCodeChanges() []host.CodeChange {
	changes, _ := host.ListCodeChanges(p.options.Home, p.Settings()) // each affected server fails with the same error
	return changes
}

// setCodeChanges replaces the code changes in the state and in its status.
func (r *reloadState) setCodeChanges(changes []host.CodeChange) {
	lines := slices.Clone(r.status.Changes[:len(r.status.Changes)-r.status.CodeCount])
	for _, change := range changes {
		lines = append(lines, change.String())
	}
	r.pendingCode, r.status.Changes, r.status.CodeCount = changes, lines, len(changes)
}

// refreshCodeChanges publishes a new revision if the pending code changes differ from the published ones.
func (p *ControlPlane) refreshCodeChanges() {
	p.configMu.Lock()
	p.mu.Lock()
	next := p.reload
	p.mu.Unlock()
	if slices.EqualFunc(next.pendingCode, p.listCodeChanges(), func(a, b host.CodeChange) bool { return a.ID == b.ID && a.Revision == b.Revision }) {
		p.configMu.Unlock()
		return
	}
	next.status.Revision++
	p.finishReload(next)
}

// confirmCode confirms changes, and retries the servers that waited for them.
func (p *ControlPlane) confirmCode(changes []host.CodeChange) error {
	for _, change := range changes {
		if err := host.ConfirmCodeChange(p.options.Home, change); errors.Is(err, host.ErrStaleCodeChange) {
			return ErrStaleReload
		} else if err != nil {
			return err
		}
	}
	if embedded := p.machines.getEmbedded(); embedded != nil && len(changes) > 0 {
		embedded.RetryServers()
	}
	return nil
}

// confirmConfigFiles keeps an accepted edit of files from needing a second confirmation as part of a server's project.
func (p *ControlPlane) confirmConfigFiles(files ...string) {
	if err := host.ConfirmConfigFiles(p.options.Home, files); err != nil {
		p.options.Log.Warn("could not record the accepted config", zap.Error(err))
	}
}
