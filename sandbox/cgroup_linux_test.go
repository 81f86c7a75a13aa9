package sandbox

import (
	"os"
	"testing"
)

func TestOOMKillIsAttributedOnlyToCgroupLimit(t *testing.T) {
	for events, expected := range map[string]bool{
		"max 9\noom 1\noom_kill 2\n": true,
		"max 0\noom 0\noom_kill 2\n": false, // the system-wide OOM killer
		"max 9\noom 1\noom_kill 0\n": false,
		"":                           false,
	} {
		dir := t.TempDir()
		if err := os.WriteFile(dir+"/memory.events", []byte(events), 0o600); err != nil || wasOOMKilled(dir) != expected {
			t.Errorf("%q: expected %v (%v)", events, expected, err)
		}
	}
}
