//go:build !linux

package sandbox

import (
	"fmt"
	"runtime"
)

// Limiter enforces nothing outside Linux.
type Limiter struct{}

// Group enforces nothing outside Linux.
type Group struct{}

// InspectLimits returns ErrUnenforceable outside Linux.
func InspectLimits(string, SessionLimits) (LimitsReport, error) {
	return LimitsReport{}, fmt.Errorf("limits.session %w on %s: remove it", ErrUnenforceable, runtime.GOOS)
}

// NewLimiter returns a Limiter that accepts only the zero SessionLimits.
func NewLimiter(string) *Limiter { return &Limiter{} }

// SetLimits returns ErrUnenforceable unless limits is zero.
func (*Limiter) SetLimits(limits SessionLimits) (err error) {
	if limits != (SessionLimits{}) {
		_, err = InspectLimits("", limits)
	}
	return err
}

// Report returns the zero LimitsReport.
func (*Limiter) Report() LimitsReport { return LimitsReport{} }

// NewGroup returns a Group.
func (*Limiter) NewGroup(GroupOptions) *Group { return &Group{} }

// Close does nothing.
func (*Limiter) Close() {}

// LastViolation returns a count of zero.
func (*Group) LastViolation() (last Violation, count int) { return Violation{}, 0 }

// AdmitWrite returns nil.
func (*Group) AdmitWrite(string, int64) error { return nil }

// Close does nothing.
func (*Group) Close() {}
