package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
)

// User is a child's uid and groups in the uid tier.
type User struct {
	UID, GID int
	Groups   []int
}

// ExplainModeDenial describes the file mode that denies a child access to path regardless of grants,
// or returns "". This happens only in the uid tier, where the child is another user.
func (r PathAccess) ExplainModeDenial(path string, forWrite bool) string {
	const reasonPrefix = "in this machine's sandbox tier (uid) each child is a user of its own"
	if r.tier != TierUID {
		return ""
	}
	target := resolver{}.resolve(path)
	for !target.exists && forWrite && target.path != "/" {
		target = resolver{}.resolve(filepath.Dir(target.path))
	}
	if !target.exists || r.ruleFor(target.path).access == accessPrivate {
		return ""
	}
	switch unsearchableDir := findUnsearchableAncestor(filepath.Dir(target.path)); {
	case unsearchableDir != "":
		return fmt.Sprintf("%s, who may not enter %s: move %s out of it, or chmod o+x it", reasonPrefix, unsearchableDir, target.path)
	case forWrite && target.mode&0o002 == 0:
		return fmt.Sprintf("%s, who may not write %s whatever is granted: have it write in its workspace or home, or chmod o+w that path", reasonPrefix, target.path)
	case !forWrite && target.mode&0o004 == 0:
		return fmt.Sprintf("%s, who may not read %s whatever is granted: chmod o+rX it", reasonPrefix, target.path)
	}
	return ""
}

// findUnsearchableAncestor returns the outermost ancestor of dir, or dir itself, that lacks o+x, or "".
func findUnsearchableAncestor(dir string) (unsearchableDir string) {
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err != nil || info.Mode()&0o001 == 0 {
			unsearchableDir = dir
		}
	}
	return unsearchableDir
}
