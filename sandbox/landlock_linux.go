package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// The first Landlock ABI version that controls each operation.
const (
	abiTruncate    = 3
	abiUnixSockets = 9
)

const (
	readRights  = ll.AccessFSExecute | ll.AccessFSReadFile | ll.AccessFSReadDir
	writeRights = ll.AccessFSWriteFile | ll.AccessFSTruncate | ll.AccessFSIoctlDev | ll.AccessFSRefer |
		ll.AccessFSRemoveDir | ll.AccessFSRemoveFile |
		ll.AccessFSMakeDir | ll.AccessFSMakeReg | ll.AccessFSMakeSock | ll.AccessFSMakeFifo | ll.AccessFSMakeSym
	// fileRights are the rights that are valid in a rule on a non-directory.
	fileRights = ll.AccessFSExecute | ll.AccessFSReadFile | ll.AccessFSWriteFile | ll.AccessFSTruncate |
		ll.AccessFSIoctlDev | ll.AccessFSResolveUnix
)

// devices are readable and writable by every confined child.
var devices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}

// landlockConfig restricts files, signals and Unix sockets as far as abi supports. With deniesConnect the
// child itself can connect to no IP address, so a call that evades the supervisor fails.
func landlockConfig(abi int, deniesConnect bool) landlock.Config {
	versions := []landlock.Config{
		{}, landlock.V1, landlock.V2, landlock.V3, landlock.V4, landlock.V5, landlock.V6, landlock.V7, landlock.V8, landlock.V9, landlock.V10,
	}
	config := versions[min(abi, len(versions)-1)]
	config.HandledAccessNet &= ll.AccessNetConnectTCP | ll.AccessNetConnectSendUDP
	if !deniesConnect {
		config.HandledAccessNet = 0
	}
	return config.BestEffort()
}

// landlockRights converts an access to the Landlock rights that this ABI supports.
func (m tierConfig) landlockRights(a access) (rights uint64) {
	if a&accessRead != 0 {
		rights |= readRights
	}
	if a&accessWrite != 0 {
		rights |= writeRights
	}
	if a&accessConnect != 0 {
		rights |= ll.AccessFSResolveUnix
	}
	return rights & uint64(landlockConfig(m.abi, false).HandledAccessFS)
}

func (l *launch) openRuleset() error {
	if !l.usesLandlock() {
		return nil
	}
	fd, _, err := landlockConfig(l.abi, !l.hasNetworkNamespace()).NewRulesetFD()
	if err != nil {
		return err
	}
	if fd < 0 {
		return errors.New("the kernel has no Landlock, or a seccomp profile refuses it")
	}
	l.ruleset = l.passToShim(os.NewFile(uintptr(fd), "ruleset"))
	return nil
}

func (l *launch) fillRuleset() error {
	if !l.usesLandlock() {
		return nil
	}
	// A rule cannot select the tree's own processes, so the supervisor opens the files of a shared /proc.
	errs := []error{l.allow("/proc", ll.AccessFSReadDir)}
	for _, device := range devices {
		errs = append(errs, l.allow(device, l.landlockRights(accessRead|accessWrite)))
	}
	if terminal := l.terminalPath(); terminal != "" {
		errs = append(errs, l.allow(terminal, l.landlockRights(accessRead|accessWrite)))
	}
	for _, grantRule := range l.pathAccess.rules {
		if grantRule.access != 0 && !grantRule.isCreatable {
			errs = append(errs, l.allowExcept(grantRule.path, l.getGrantRights(grantRule), l.listExclusions(grantRule)))
		}
	}
	return errors.Join(errs...)
}

func (l *launch) terminalPath() string {
	if !l.spec.Terminal || l.spec.Stdin == nil {
		return ""
	}
	path, _ := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", l.spec.Stdin.Fd()))
	if !isWithin(path, "/dev") {
		return ""
	}
	return path
}

// getGrantRights leaves out the write rights where the supervisor performs the writes.
func (l *launch) getGrantRights(grantRule rule) uint64 {
	rights := l.landlockRights(grantRule.access)
	if l.supervision.EmulateWrites && grantRule.mode.IsDir() {
		rights &^= writeRights &^ ll.AccessFSMakeSock // the kernel runs bind
	}
	return rights
}

// listExclusions lists the hidden paths that Landlock must exclude from a grant. If the supervisor opens
// every file, the rules matter only to execve. A grant is then split only around a hidden directory that
// no mount covers, because a file that is added to a split directory cannot be executed.
func (l *launch) listExclusions(grantRule rule) []rule {
	return slices.DeleteFunc(slices.Clone(l.pathAccess.rules), func(r rule) bool {
		if r.access != 0 || !isWithin(r.path, grantRule.path) {
			return true
		}
		return l.supervision.EmulateReads && (!r.mode.IsDir() || l.tier == TierNamespaces)
	})
}

// allowExcept grants path except for the hidden paths below it. Landlock has no deny rules, so each
// ancestor of a hidden path is granted entry by entry.
func (l *launch) allowExcept(path string, rights uint64, hidden []rule) error {
	var hiddenDescendants []rule
	for _, h := range hidden {
		if h.path == path {
			return nil
		}
		if isWithin(h.path, path) {
			hiddenDescendants = append(hiddenDescendants, h)
		}
	}
	if len(hiddenDescendants) == 0 && path != "/" {
		return l.allow(path, rights)
	}
	var errs []error
	// ReadDir is inherited, and would expose the names in a hidden directory.
	if !slices.ContainsFunc(hiddenDescendants, func(h rule) bool { return h.mode.IsDir() }) {
		errs = append(errs, l.allow(path, rights&ll.AccessFSReadDir))
	}
	for _, entry := range listGrantedEntries(path) {
		if entry.Type()&fs.ModeSymlink == 0 {
			errs = append(errs, l.allowExcept(filepath.Join(path, entry.Name()), rights, hiddenDescendants))
		}
	}
	return errors.Join(errs...)
}

// listGrantedEntries lists a directory whose grant is being split. A grant of / excludes /proc and /dev.
func listGrantedEntries(dir string) []fs.DirEntry {
	entries, _ := os.ReadDir(dir) // a directory that cannot be listed is not granted
	return slices.DeleteFunc(entries, func(e fs.DirEntry) bool {
		return dir == "/" && (e.Name() == "proc" || e.Name() == "dev")
	})
}

// openNoSymlinks opens an already resolved path, and fails if a component has since become a symlink.
var openNoSymlinks = unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}

// allow adds one rule. A path that no longer exists, or that the daemon cannot open, is not granted.
func (l *launch) allow(path string, rights uint64) error {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &openNoSymlinks)
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.EACCES), errors.Is(err, unix.ELOOP), errors.Is(err, unix.ENOTDIR):
		return nil
	case err != nil:
		return fmt.Errorf("cannot grant %s: %w", path, err)
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		rights &= fileRights
	}
	if rights == 0 {
		return nil
	}
	err = ll.LandlockAddPathBeneathRule(int(l.ruleset.Fd()), &ll.PathBeneathAttr{AllowedAccess: rights, ParentFd: fd}, 0)
	if err != nil {
		return fmt.Errorf("cannot grant %s: %w", path, err)
	}
	return nil
}

// planAllow adds a rule for a directory that exists only in the shim's mount namespace.
func (l *launch) planAllow(path string, rights uint64) {
	p := l.plan
	attr := p.addWords(intArg(int(rights)), zeroArg)
	fd := p.addCallWithResult(unix.SYS_OPENAT2, atCwd, p.addString("."+path), addStruct(p, openNoSymlinks), intArg(unix.SizeofOpenHow))
	// The descriptor is stored directly in the rule's parent_fd field.
	fd.value = attr.value + 8
	p.Steps[len(p.Steps)-1].ResultOffset = uint32(fd.value)
	p.addCall(unix.SYS_LANDLOCK_ADD_RULE, l.ruleset.shimFD, intArg(unix.LANDLOCK_RULE_PATH_BENEATH), attr)
	p.addCall(unix.SYS_CLOSE, fd)
}
