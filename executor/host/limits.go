package host

import (
	"go.uber.org/zap"

	"github.com/executord/executord/executor/host/settings"
	"github.com/executord/executord/sandbox"
)

// newLimitGroup returns the group through which the session's children share limits.session.
func (s *Session) newLimitGroup() *sandbox.Group {
	options := sandbox.GroupOptions{
		Dirs: []string{s.Workspace(), string(s.sessionEnv.Temp)},
		OnViolation: func(violation sandbox.Violation) {
			s.log.Warn("session limit reached", zap.String("limit", string(violation.Limit)), zap.String("reason", violation.Error()))
		},
	}
	for _, serverPolicy := range s.machine.Settings().Servers {
		options.HasChildLimits = options.HasChildLimits || serverPolicy.Limits != settings.ServerLimits{}
	}
	return s.machine.limiter.NewGroup(options)
}

// applySessionLimits applies the session limits of next to every session. It logs them if cgroups enforce them, since
// `doctor` in a terminal does not run in the service's cgroup.
func (m *Machine) applySessionLimits(next *settings.Settings) error {
	if err := m.limiter.SetLimits(next.Limits.Session); err != nil {
		return err
	}
	if report := m.limiter.Report(); report.Cgroup != "" {
		m.options.Log.Info("session limits", zap.Stringer("enforced_by", report))
	}
	return nil
}
