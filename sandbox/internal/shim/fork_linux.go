package shim

import (
	"syscall"
	"unsafe"
)

// The functions in this file run in a forked copy of one thread, where the Go runtime does not
// work: they must not allocate, grow the stack or call anything that might.

const (
	sigDefault = 0
	sigIgnore  = 1
	sigSetMask = 2
	lastSignal = 64
)

// forkChild starts the child, and returns once it has executed its program or died.
//
//go:nosplit
//go:norace
//go:nocheckptr
func forkChild(p *Program) (int, syscall.Errno) {
	allSignals, noSignals, oldMask := ^uint64(0), uint64(0), uint64(0)
	setSignalMask(&allSignals, &oldMask)
	pid, _, errno := syscall.RawSyscall6(syscall.SYS_CLONE, syscall.CLONE_VFORK|uintptr(syscall.SIGCHLD), 0, 0, 0, 0, 0)
	if errno != 0 || pid != 0 {
		setSignalMask(&oldMask, nil)
		return int(pid), errno
	}
	for sig := uintptr(1); sig <= lastSignal; sig++ {
		setSignalAction(sig, sigDefault)
	}
	setSignalMask(&noSignals, nil)
	sendReport(Forked, 0, 0)
	status := uintptr(127)
	if runSteps(p, p.Header.ForkIndex, uint32(len(p.Steps))) {
		status = 0 // a probe child, which has no execve step
	}
	for {
		_, _, _ = syscall.RawSyscall6(syscall.SYS_EXIT_GROUP, status, 0, 0, 0, 0, 0)
	}
}

// runSteps executes the steps in [from, to). If one fails, it sends a report and returns false.
//
//go:nosplit
//go:norace
//go:nocheckptr
func runSteps(p *Program, from, to uint32) bool {
	data := unsafe.Pointer(unsafe.SliceData(p.Data))
	for i := from; i < to; i++ {
		step := &p.Steps[i]
		args := &step.Args
		for n := range args {
			switch step.Kinds[n] {
			case Address:
				args[n] += uintptr(data)
			case Indirect:
				args[n] = uintptr(*(*int32)(unsafe.Add(data, args[n])))
			}
		}
		result, _, errno := syscall.RawSyscall6(step.Number, args[0], args[1], args[2], args[3], args[4], args[5])
		if step.ResultOffset != 0 {
			*(*int32)(unsafe.Add(data, step.ResultOffset)) = int32(result)
		}
		switch {
		case step.Probe:
			sendReport(Probed, i, uint32(errno))
		case errno == 0:
		case errno == step.IgnoredErrno || step.IgnoredErrno == AnyError:
			i += step.SkipCount
		default:
			sendReport(Failed, i, uint32(errno))
			return false
		}
	}
	return true
}

// sendReport writes a Report to the daemon, and ignores a closed socket.
//
//go:nosplit
//go:norace
//go:nocheckptr
func sendReport(event Event, step, value uint32) {
	r := Report{event, step, value}
	_, _, _ = syscall.RawSyscall6(syscall.SYS_WRITE, SocketFD, uintptr(unsafe.Pointer(&r)), unsafe.Sizeof(r), 0, 0, 0)
}

//go:nosplit
//go:norace
//go:nocheckptr
func setSignalMask(set, oldMask *uint64) {
	_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGPROCMASK, sigSetMask, uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(oldMask)), 8, 0, 0)
}

//go:nosplit
//go:norace
//go:nocheckptr
func setSignalAction(sig, handler uintptr) {
	action := [4]uintptr{handler}
	_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(&action)), 0, 8, 0, 0)
}
