package supervisor

import "golang.org/x/sys/unix"

// changeMetadata calls change for the file at arg, if it is inside a write grant or has no path.
func (r *request) changeMetadata(arg pathArg, change func(target) error) result {
	t, err := r.openTargetArg(arg)
	if err != nil {
		return fromError(err)
	}
	defer t.close()
	if t.path != "" && (isWithin(t.path, "/proc") || !r.config.Files.CanChangeMetadata(t.path)) {
		return r.deny(OperationMetadata, t.path)
	}
	return fromError(change(t))
}

func (r *request) changeMode(arg pathArg, mode int) result {
	return r.changeMetadata(arg, func(t target) error {
		if t.hasType(unix.S_IFLNK) {
			return unix.EOPNOTSUPP
		}
		return unix.Chmod(ownDescriptorPath(t.fd), uint32(mode))
	})
}

// changeOwner takes the uid from the argument at uidIndex, and the gid from the next one.
func (r *request) changeOwner(arg pathArg, uidIndex int) result {
	return r.changeMetadata(arg, func(t target) error {
		return unix.Fchownat(t.fd, "", r.intArg(uidIndex), r.intArg(uidIndex+1), unix.AT_EMPTY_PATH)
	})
}

func handleUtimensat(r *request) result {
	return changeTimes(r, r.pathOrDescriptor(0).withFlags(r.intArg(3)), r.args[2], func(value unix.Timespec) unix.Timespec { return value })
}

// changeTimes sets the access and modification times from the two values of type T at address. A null
// address means the current time.
func changeTimes[T any](r *request, arg pathArg, address uint64, convert func(T) unix.Timespec) result {
	var times []unix.Timespec
	if address != 0 {
		values, err := readStruct[[2]T](r, address)
		if err != nil {
			return fromError(err)
		}
		times = []unix.Timespec{convert(values[0]), convert(values[1])}
	}
	return r.changeMetadata(arg, func(t target) error { return unix.UtimesNanoAt(t.fd, "", times, unix.AT_EMPTY_PATH) })
}

func (r *request) setXattr(arg pathArg) result {
	const maxValueSize = 64 << 10 // XATTR_SIZE_MAX
	name, err := r.readString(r.args[1])
	if err != nil {
		return fromError(err)
	}
	value, err := r.readBytes(r.args[2], r.args[3], maxValueSize, unix.E2BIG)
	if err != nil {
		return fromError(err)
	}
	return r.changeMetadata(arg, func(t target) error { return unix.Setxattr(ownDescriptorPath(t.fd), name, value, r.intArg(4)) })
}

func (r *request) removeXattr(arg pathArg) result {
	name, err := r.readString(r.args[1])
	if err != nil {
		return fromError(err)
	}
	return r.changeMetadata(arg, func(t target) error { return unix.Removexattr(ownDescriptorPath(t.fd), name) })
}
