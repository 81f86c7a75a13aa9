package settings

import (
	"testing"

	"github.com/executord/executord/sandbox"
	"github.com/executord/executord/test/support/assert"
)

func TestSessionLimits(t *testing.T) {
	assert.Equal(t, mustParse(t, "limits: {session: {memory: 4GiB, processes: 100, cpu: 1.5, disk: 1GB}}").Limits.Session,
		sandbox.SessionLimits{Memory: 4 << 30, Processes: 100, CPU: 1.5, Disk: 1e9})
	for _, field := range []string{"cpu: 0", "cpu: -1", "cpu: 500m", "cpu: 50%", "cpu: [1]", "cpu: .nan", "disk: 10", "memory: lots", "processes: 0", "cores: 1"} {
		_, err := Parse("settings.yaml", []byte("limits: {session: {"+field+"}}"))
		assert.ErrorContains(t, err, "limits.session")
	}
}
