package doctor

import (
	"github.com/executord/executord/executor/host/settings"
	"github.com/executord/executord/sandbox"
)

// checkLimits reports the mechanism that would enforce limits.session in this process's cgroup.
func checkLimits(home string, s *settings.Settings) Check {
	limits := s.Limits.Session
	report, err := sandbox.InspectLimits(home, limits)
	switch {
	case err != nil && limits == sandbox.SessionLimits{}:
		return newSkip("session limits need Linux")
	case err != nil:
		return newFailure(err, "remove limits.session from the settings")
	}
	return newPass("%v", report)
}
