package sandbox

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// platform is the part of a Sandbox that only Linux has.
type platform struct {
	tierConfig tierConfig
	sessions   sessionSockets
}

// tierConfig is a tier with the features that this machine supports.
type tierConfig struct {
	tier     Tier
	abi      int  // the Landlock ABI version
	hostProc bool // a fresh /proc cannot be mounted, as in most containers
}

func (m tierConfig) usesLandlock() bool { return m.tier == TierNamespaces || m.tier == TierLandlock }

func (l *launch) shimAttr() *syscall.SysProcAttr {
	if l.tier != TierNamespaces {
		return &syscall.SysProcAttr{}
	}
	attr := &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWIPC,
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SYS_CHROOT, unix.CAP_NET_ADMIN},
	}
	if l.hasNetworkNamespace() {
		attr.Cloneflags |= unix.CLONE_NEWNET
	}
	return attr
}

// planNamespaces adds the shim's namespace set-up steps, and fills the Landlock ruleset.
func (l *launch) planNamespaces() error {
	if l.tier == TierNone {
		return nil
	}
	for _, dir := range l.policy.privateDirs() {
		if _, err := os.Stat(dir.Dir); err != nil {
			return fmt.Errorf("a private directory of the child is missing: %w", err)
		}
	}
	l.pathAccess = l.sandbox.resolveAccess(l.policy, l.tier)
	l.configureSupervisor()
	if l.tier == TierNamespaces {
		l.planIDMap()
		l.planNetwork()
		if err := l.planMounts(); err != nil {
			return err
		}
	}
	return l.fillRuleset()
}

// planIDMap maps the daemon's uid and gid to themselves. The shim writes the maps, because a
// non-dumpable daemon may not.
func (l *launch) planIDMap() {
	p := l.plan
	p.setPurpose("map the user in a new namespace")
	for _, file := range [][2]string{
		{"setgroups", "deny"},
		{"uid_map", fmt.Sprintf("%d %[1]d 1", os.Geteuid())},
		{"gid_map", fmt.Sprintf("%d %[1]d 1", os.Getegid())},
	} {
		fd := p.addCallWithResult(unix.SYS_OPENAT, atCwd, p.addString("/proc/self/"+file[0]), intArg(unix.O_WRONLY|unix.O_CLOEXEC))
		p.addCall(unix.SYS_WRITE, fd, p.addString(file[1]), intArg(len(file[1])))
		p.addCall(unix.SYS_CLOSE, fd)
	}
}

// planConfinement adds the steps that drop the child's privileges.
func (l *launch) planConfinement() error {
	p := l.plan
	if l.tier == TierUID {
		if err := l.planSetUID(); err != nil {
			return err
		}
	}
	// With no_new_privs, execve does not restore capabilities, even for uid 0.
	p.setPurpose("drop privileges")
	if l.isProbe {
		p.prctl(unix.PR_SET_DUMPABLE, 1) // a change of uid clears it, and the probe has no execve to set it
	}
	p.prctl(unix.PR_SET_NO_NEW_PRIVS, 1)
	p.addCall(unix.SYS_CAPSET, addStruct(p, unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}), addStruct(p, [2]unix.CapUserData{}))
	if l.usesLandlock() {
		p.setPurpose("apply Landlock")
		p.addCall(unix.SYS_LANDLOCK_RESTRICT_SELF, l.ruleset.shimFD)
	}
	l.planSupervisor()
	return nil
}
