package sandbox

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/executord/executord/test/support/assert"
)

func TestOnlySessionAboveFairShareIsSelected(t *testing.T) {
	cpuCount, first, second := float64(runtime.NumCPU()), []*groupTree{{}}, []*groupTree{{}}
	for name, c := range map[string]struct {
		usages   []cpuUsage
		expected []*groupTree
	}{
		"unequal":           {[]cpuUsage{{0.9 * cpuCount, first}, {0.1 * cpuCount, second}}, first},
		"equal":             {[]cpuUsage{{0.5 * cpuCount, first}, {0.5 * cpuCount, second}}, nil},
		"the other is idle": {[]cpuUsage{{cpuCount, first}, {}}, nil},
		"external load":     {[]cpuUsage{{0.3 * cpuCount, first}, {0.03 * cpuCount, second}}, nil},
	} {
		assert.Equal(t, slices.Equal(selectUnfairTrees(c.usages), c.expected), true, name)
	}
}

func TestPriorityIsLoweredInSteps(t *testing.T) {
	command := exec.CommandContext(t.Context(), "sleep", "1000")
	assert.NoError(t, command.Start())
	t.Cleanup(func() { _ = command.Wait() })
	getNice := func() int { return 20 - assert.Must(unix.Getpriority(unix.PRIO_PROCESS, command.Process.Pid)) }
	expected := min(maxNice, getNice()+niceStep)
	table := processTable{os.Getpid(): {{pid: command.Process.Pid}}}
	table.forEachThread([]*groupTree{{shimPid: os.Getpid()}}, lowerPriority)
	assert.Equal(t, getNice(), expected)
}

func TestWritableCgroupIsNotTakenAsDelegated(t *testing.T) {
	dir := t.TempDir()
	assert.Equal(t, isDelegated(dir), false)
	if err := unix.Setxattr(dir, "user.delegate", []byte("1"), 0); err != nil {
		t.Skipf("the temporary directory has no extended attributes: %v", err)
	}
	assert.Equal(t, isDelegated(dir), true)
}
