package sandbox

// NewMeasuringLimiter is NewLimiter without cgroups.
func NewMeasuringLimiter(stateDir string) *Limiter {
	l := newIdleLimiter(stateDir)
	l.cgroup, l.noCgroupReason = "", "disabled by the test"
	l.startMonitors()
	return l
}
