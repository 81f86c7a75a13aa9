package doctor

import (
	"strings"
	"testing"

	"github.com/executord/executord/executor/host/settings"
	"github.com/executord/executord/sandbox"
)

// test/daemon reproduces every other failure end to end. This one would need a different kernel.
func TestNoTierFailsUnlessTheSandboxIsOff(t *testing.T) {
	noTier := sandbox.Report{Tier: sandbox.TierNone}
	check := evaluateSandbox(noTier, settings.Default().Sandbox.Mode)
	if check.State != Fail || !strings.Contains(check.Remedy, "sandbox.mode: off") {
		t.Errorf("by default: %+v", check)
	}
	if check := evaluateSandbox(noTier, settings.SandboxOff); check.State != Skip || !strings.Contains(check.Detail, "unconfined") {
		t.Errorf("with the sandbox off: %+v", check)
	}
}
