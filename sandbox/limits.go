package sandbox

import (
	"fmt"
	"strconv"
	"strings"
)

// SessionLimits bound all the children of one Group together.
type SessionLimits struct {
	Memory    int64   // bytes; zero is no limit
	Processes int     // threads count too; zero is the default for this machine
	CPU       float64 // cores; zero is a fair share
	Disk      int64   // bytes in the private directories; zero is no limit
}

// Limit names a limit that a session can exceed, as messages do.
type Limit string

// The limits that cause a Violation.
const (
	LimitMemory      Limit = "limits.session.memory"
	LimitProcesses   Limit = "limits.session.processes"
	LimitDisk        Limit = "limits.session.disk"
	LimitDiskReserve Limit = "the state disk's reserve"
)

// Violation records that a session exceeded a limit. As an error, it states the cause and the next step.
type Violation struct {
	Limit  Limit
	Value  int64  // of the limit: bytes, or a number of processes
	Killed string // the program whose process tree was killed, if any
}

func (v Violation) Error() string {
	const deleteFiles = "no file was removed: delete files that are no longer needed"
	var cause, fix string
	switch v.Limit {
	case LimitProcesses:
		cause = fmt.Sprintf("reached %s (%d processes and threads)", v.Limit, v.Value)
		fix = "run fewer at once, or raise the limit in this machine's settings"
	case LimitMemory:
		cause = fmt.Sprintf("reached %s (%s)", v.Limit, formatSize(v.Value))
		fix = "use less memory at once, or raise the limit in this machine's settings"
	case LimitDisk:
		cause = fmt.Sprintf("reached %s (%s)", v.Limit, formatSize(v.Value))
		fix = deleteFiles + ", or raise the limit in this machine's settings"
	case LimitDiskReserve:
		cause = fmt.Sprintf("reached %s (%s must stay free)", v.Limit, formatSize(v.Value))
		fix = deleteFiles + ", or free space on this machine"
	}
	if v.Killed != "" {
		cause += fmt.Sprintf(", so %q was killed with its descendants", v.Killed)
	}
	return "the session " + cause + "; " + fix
}

// LimitsReport describes how session limits are enforced for this process.
type LimitsReport struct {
	Limits      SessionLimits // with the default process limit filled in
	DiskReserve int64         // bytes that stay free on the state disk
	Cgroup      string        // the delegated cgroup's directory; empty if rlimits and measurement are used
	Reason      string        // why Cgroup is empty
}

func (r LimitsReport) String() string {
	values := []string{fmt.Sprintf("%d processes", r.Limits.Processes), "a fair CPU share"}
	if r.Limits.CPU != 0 {
		values[1] = fmt.Sprintf("%g CPUs", r.Limits.CPU)
	}
	if r.Limits.Memory != 0 {
		values = append(values, formatSize(r.Limits.Memory)+" of memory")
	}
	if r.Limits.Disk != 0 {
		values = append(values, formatSize(r.Limits.Disk)+" of disk")
	}
	mechanism := "cgroups in " + r.Cgroup
	if r.Cgroup == "" {
		mechanism = "rlimits and measurement (" + r.Reason + ")"
	}
	return fmt.Sprintf("%s; per session: %s; disk reserve: %s", mechanism, strings.Join(values, ", "), formatSize(r.DiskReserve))
}

// GroupOptions configure a Group.
type GroupOptions struct {
	// Dirs count against the disk limit, in addition to the Policy.Private of each child.
	Dirs []string
	// HasChildLimits declares that a child may have Policy.Limits, which need a domain cgroup as their parent.
	HasChildLimits bool
	// OnViolation, if not nil, receives each violation. It may be called concurrently.
	OnViolation func(Violation)
}

// formatSize returns, for example, "512MiB" or "1.5GiB".
func formatSize(byteCount int64) string {
	size, unit := float64(byteCount)/(1<<10), "KiB"
	for _, larger := range []string{"MiB", "GiB", "TiB"} {
		if size >= 1<<10 {
			size, unit = size/(1<<10), larger
		}
	}
	return strings.TrimSuffix(strconv.FormatFloat(size, 'f', 1, 64), ".0") + unit
}
