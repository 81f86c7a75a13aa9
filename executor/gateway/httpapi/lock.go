package httpapi

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/executord/executord/executor/host"
	"github.com/executord/executord/executor/internal/firstowner"
	"github.com/executord/executord/mcpbridge/config/hostpath"
)

// maxInstances bounds the Servers that share one state directory.
const maxInstances = 256

// lockDefaultSessionID chooses the default session's id on its machine, and reserves it until lock is
// closed. Each configPath has its own id: default for the first one to ask, and default-HASH for the others.
// Only one process may use a workspace, so a second Server with the same config gets the suffix -2, and so on.
func lockDefaultSessionID(home, configPath string) (id string, lock *flock.Flock, err error) {
	dir := filepath.Join(home, "debug")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", nil, fmt.Errorf("prepare the state directory: %w; set BMA_HOME to a directory that this user can write", err)
	}
	baseID, configHash := DefaultSession, fmt.Sprintf("%x", sha256.Sum256([]byte(hostpath.Resolve(configPath))))
	if isFirst, err := firstowner.Claim(filepath.Join(dir, DefaultSession+".json"), configHash); err != nil {
		return "", nil, err
	} else if !isFirst {
		baseID += "-" + configHash[:16]
	}
	id = baseID
	for nextSuffix := 2; nextSuffix <= maxInstances+1; nextSuffix++ {
		lock = flock.New(filepath.Join(dir, id+".lock"), flock.SetFlag(os.O_CREATE|os.O_RDWR), flock.SetPermissions(0o600))
		locked, err := lock.TryLock()
		if err != nil {
			return "", nil, fmt.Errorf("lock %s: %w", lock.Path(), err)
		}
		if locked {
			return id, lock, nil
		}
		id = fmt.Sprintf("%s-%d", baseID, nextSuffix)
	}
	return "", nil, fmt.Errorf("%d debug servers already use %s; stop one, or set another BMA_HOME", maxInstances, home)
}

// selectHomes keeps the servers' homes between runs for the default session only.
func (s *Server) selectHomes(sessionID string) host.HomeOptions {
	if sessionID == s.defaultID {
		return host.HomeOptions{Lifetime: host.HomePerProject}
	}
	return host.HomeOptions{}
}
