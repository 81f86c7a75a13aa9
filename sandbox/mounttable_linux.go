package sandbox

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// mountTable is the file system of a child in the namespaces tier: an empty root that contains only
// what the policy grants. It maps each path to what is mounted or created there.
type mountTable map[string]mountNode

type nodeKind uint8

const (
	bindNode  nodeKind = iota + 1 // a bind mount of a host file or tree
	emptyNode                     // a read-only tmpfs that contains only the nodes below it
	symlinkNode
	procNode
	ptsNode
	shmNode
)

type mountNode struct {
	kind   nodeKind
	access access
	isDir  bool
	source string // the source of a bind mount, or a symlink's target
}

// newMountTable builds the table for pathAccess. A hidden directory inside a grant is covered by an empty one.
// That only hides its names: a mount does not survive a rename, so Landlock or the supervisor denies the access.
func newMountTable(pathAccess PathAccess, terminal string) mountTable {
	v := mountTable{}
	for _, l := range pathAccess.links {
		v[l.path] = mountNode{kind: symlinkNode, source: l.target}
	}
	for _, r := range pathAccess.rules {
		switch {
		case r.path == "/":
			v.bindEntries(pathAccess, "/", r.access)
		case r.isCreatable: // the supervisor limits the directory to this entry
			if dir := filepath.Dir(r.path); dir != "/" {
				v[dir] = mountNode{kind: bindNode, access: r.access, isDir: true, source: dir}
			}
		case r.access != 0:
			v[r.path] = mountNode{kind: bindNode, access: r.access, isDir: r.mode.IsDir(), source: r.path}
		case r.mode.IsDir() && pathAccess.ruleFor(filepath.Dir(r.path)).access != 0:
			v[r.path] = mountNode{kind: emptyNode, isDir: true}
		}
	}
	for _, m := range pathAccess.mounts {
		v.addMount(pathAccess, m)
	}
	v.addDevices(terminal)
	return v
}

// freeze replaces dir, or its nearest existing ancestor, with a read-only directory of its current entries.
func (v mountTable) freeze(pathAccess PathAccess, dir string) {
	for !(resolver{}).resolve(dir).mode.IsDir() {
		dir = filepath.Dir(dir)
	}
	grantedAccess := pathAccess.ruleFor(dir).access
	v.bindEntries(pathAccess, dir, grantedAccess)
	if dir != "/" {
		v[dir] = mountNode{kind: emptyNode, access: grantedAccess, isDir: true}
	}
}

// addMount mounts m.Dir at m.At. Inside a grant, it freezes the parent so that the mount point can be created.
func (v mountTable) addMount(pathAccess PathAccess, m Mount) {
	if !v.isParentSynthetic(m.At) {
		v.freeze(pathAccess, filepath.Dir(m.At))
	}
	maps.DeleteFunc(v, func(path string, _ mountNode) bool { return isWithin(path, m.At) })
	v[m.At] = mountNode{kind: bindNode, access: m.access(), isDir: true, source: m.Dir}
}

// bindEntries adds a bind mount for each entry of dir, rather than for dir itself.
func (v mountTable) bindEntries(pathAccess PathAccess, dir string, grantedAccess access) {
	for _, entry := range listGrantedEntries(dir) {
		path := filepath.Join(dir, entry.Name())
		if v[path].kind != 0 || slices.Contains(pathAccess.Hidden, path) {
			continue
		}
		if target, err := os.Readlink(path); err == nil {
			v[path] = mountNode{kind: symlinkNode, source: target}
		} else {
			v[path] = mountNode{kind: bindNode, access: grantedAccess, isDir: entry.IsDir(), source: path}
		}
	}
}

func (v mountTable) addDevices(terminal string) {
	for path := range v {
		if isWithin(path, "/proc") {
			delete(v, path)
		}
	}
	v["/proc"] = mountNode{kind: procNode, access: accessRead, isDir: true}
	for _, device := range devices {
		v[device] = mountNode{kind: bindNode, source: device}
	}
	if terminal != "" {
		v["/dev/console"] = mountNode{kind: bindNode, source: terminal} // ttyname(3) looks for it here
	}
	v["/dev/pts"] = mountNode{kind: ptsNode, access: accessRead | accessWrite, isDir: true}
	if v["/dev/shm"].kind == 0 {
		v["/dev/shm"] = mountNode{kind: shmNode, access: accessPrivate, isDir: true}
	}
	for name, target := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd",
		"stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2",
	} {
		v["/dev/"+name] = mountNode{kind: symlinkNode, source: target}
	}
}

// isParentSynthetic reports whether the parent of path is on a tmpfs of this table, where a mount
// point or a symlink has to be created.
func (v mountTable) isParentSynthetic(path string) bool {
	for path != "/" {
		path = filepath.Dir(path)
		if kind := v[path].kind; kind != 0 && kind != symlinkNode {
			return kind == emptyNode || kind == shmNode
		}
	}
	return true
}
