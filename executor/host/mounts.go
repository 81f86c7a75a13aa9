package host

import (
	"fmt"
	"path/filepath"
	"slices"

	"go.uber.org/zap"

	"github.com/executord/executord/executor/host/internal/launch"
	"github.com/executord/executord/sandbox"
)

// Mount exposes dir, which may be inside the state directory, to the session's file tools and to commands
// started after the call, but not to servers. It returns the path at which they see it: mountPoint, or dir
// if the sandbox tier does not support bind mounts.
func (s *Session) Mount(mountPoint, dir string, readOnly bool) (path string, err error) {
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return "", fmt.Errorf("mount %s: %w", mountPoint, err)
	}
	s.mu.Lock()
	otherMounts := slices.DeleteFunc(slices.Clone(s.mounts), func(m sandbox.Mount) bool { return m.Dir == dir })
	s.mounts = slices.Concat(otherMounts, []sandbox.Mount{{Dir: dir, At: mountPoint, ReadOnly: readOnly}})
	s.mu.Unlock()
	return s.getPathAccess().ChildPath(dir), nil
}

func (s *Session) getBuiltinEnv() launch.SessionEnv {
	s.mu.Lock()
	defer s.mu.Unlock()
	sessionEnv := s.sessionEnv
	sessionEnv.Mounts = s.mounts
	return sessionEnv
}

func (s *Session) getPathAccess() sandbox.PathAccess {
	rules := s.machine.rules.Load()
	if err := s.beginBuiltinWrites(rules); err != nil {
		s.log.Error("the file tools are denied every path", zap.Error(err))
		return sandbox.PathAccess{}
	}
	return rules.PathAccess(s.getBuiltinEnv())
}
