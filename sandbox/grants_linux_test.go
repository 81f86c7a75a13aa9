package sandbox_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/executord/executord/sandbox"
	"github.com/executord/executord/test/support/assert"
)

func TestHiddenFilesStayHiddenInsideAGrant(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		project, siblingFile := s.makeDir("project"), s.writeSecret("project/conf/beside", 0o666)
		key, inDir, linked := s.writeSecret("project/conf/key", 0o600), s.writeSecret("project/keys/one", 0o600), s.writeSecret("project/real/key", 0o600)
		assert.NoError(t, os.Chmod(filepath.Dir(inDir), 0o700),
			os.Symlink("real", project+"/alias"), os.Symlink(key, project+"/shortcut"), os.Symlink(project, s.path("way-in")))
		s.hidden = append(s.hidden, key, filepath.Dir(inDir), project+"/alias/key")
		control := s.startAgent(nil)

		for name, grant := range map[string]func(*sandbox.Policy){
			"read":           func(p *sandbox.Policy) { p.Read = append(p.Read, project) },
			"write":          func(p *sandbox.Policy) { p.Write = []string{project} },
			"through a link": func(p *sandbox.Policy) { p.Write = []string{s.path("way-in")} },
			"by name":        func(p *sandbox.Policy) { p.Read = append(p.Read, project, key, inDir, project+"/shortcut") },
			"everything":     func(p *sandbox.Policy) { p.Read = append(p.Read, "/") },
		} {
			t.Log("grant:", name)
			policy := s.newPolicy(name)
			grant(policy)
			child, pathAccess, privateDir := s.startAgent(policy), s.sandbox.ResolveAccess(*policy), policy.Private[0]
			child.expectAllowed("read", siblingFile)
			child.expectAllowed("symlink", key, privateDir+"/link")
			for _, path := range []string{key, inDir, linked, project + "/alias/key", project + "/shortcut", privateDir + "/link", s.writeSecret("state/outbox", 0o600)} {
				control.expectAllowed("open", path)
				child.expectDenied("read", path)
				child.expectDenied("write", path, "changed")
				if real, _ := filepath.EvalSymlinks(path); pathAccess.CanRead(real) || pathAccess.CanWrite(real) {
					t.Errorf("PathAccess lets the file tools have %s", real)
				}
			}
			child.expectDenied("link", key, privateDir+"/hard")
			child.expectDenied("rename", key, privateDir+"/moved")
			child.expectDenied("rename", project+"/conf", project+"/moved")
			child.expectDenied("rename", project+"/alias", project+"/moved")
		}
	})
}

func TestHiddenFileCreatedAfterStartIsUnreadable(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		for name, grant := range map[string]func(*sandbox.Policy, string){
			"read":  func(p *sandbox.Policy, dir string) { p.Read = append(p.Read, dir) },
			"write": func(p *sandbox.Policy, dir string) { p.Write = []string{dir} },
		} {
			siblingFile, rotated, createdLater := s.writeSecret(name+"/beside", 0o644), s.writeSecret(name+"/rotated", 0o600), s.path(name+"/sub/late")
			s.hidden = append(s.hidden, rotated, createdLater)
			policy := s.newPolicy(name)
			grant(policy, s.makeDir(name))
			child := s.startAgent(policy)
			s.writeSecret(name+"/sub/late", 0o600)
			assert.NoError(t, os.Rename(s.writeSecret("next", 0o600), rotated))
			child.expectAllowed("read", siblingFile)
			child.expectDenied("read", createdLater)
			child.expectDenied("read", rotated)
		}
	})
}

func TestSettingsInEtcLeaveAReplacedResolvConfReadable(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		resolvConf, siblingFile := s.writeSecret("etc/resolv.conf", 0o644), s.writeSecret("etc/daemon/ca.pem", 0o644)
		rotated, nestedKey, createdLater := s.writeSecret("etc/daemon/key", 0o600), s.writeSecret("etc/daemon/v1/key", 0o600), s.path("etc/daemon/sub/late")
		s.hidden = append(s.hidden, rotated, nestedKey, createdLater)
		policy := s.newPolicy("own")
		policy.Read = append(policy.Read, s.makeDir("etc"))
		child := s.startAgent(policy)
		child.expectDenied("read", rotated)
		assert.NoError(t, os.Rename(s.writeSecret("next", 0o644), resolvConf), os.Rename(s.writeSecret("next", 0o600), rotated), os.Rename(s.writeSecret("next", 0o600), nestedKey))
		for _, path := range []string{rotated, nestedKey, s.writeSecret("etc/daemon/sub/late", 0o600), s.writeSecret("etc/daemon/v2/key", 0o600)} {
			child.expectDenied("read", path)
		}
		child.expectAllowed("read", siblingFile)
		child.expectAllowed("read", resolvConf)
		assert.NoError(t, os.Rename(s.path("etc/daemon"), s.path("old")))
		s.writeSecret("etc/daemon/key", 0o600)
		child.expectDenied("read", rotated)
	})
}

func TestSymlinkCreatedByChildDoesNotExtendGrant(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		outside := s.writeSecret("outside/file", 0o600)
		policy := s.newPolicy("own")
		policy.Write = []string{s.makeDir("shared"), s.path("shared/cache")}
		policy.Read = append(policy.Read, s.path("shared/docs"))
		first := s.startAgent(policy)
		first.expectAllowed("symlink", filepath.Dir(outside), s.path("shared/cache"))
		first.expectAllowed("symlink", filepath.Dir(outside), s.path("shared/docs"))
		s.startAgent(nil).expectAllowed("read", s.path("shared/docs/file"))
		second := s.startAgent(policy)
		second.expectDenied("write", outside, "changed")
		second.expectDenied("read", outside)

		other := s.newPolicy("other")
		other.Read = append(other.Read, s.path("shared/docs"))
		if s.name != sandbox.TierUID {
			s.startAgent(other).expectAllowed("read", s.path("shared/docs/file")) // the operator's own link is followed
		}
		other.WritableByOthers = policy.Write[:1]
		s.startAgent(other).expectDenied("read", outside)
	})
}

func TestMounts(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		s.writeSecret("state/notes/file", 0o600)
		s.writeSecret("state/rules/file", 0o600)
		siblingFile := s.writeSecret("granted/beside", 0o644)
		for _, parent := range []string{"/mnt/sandbox-test", s.path("granted/memory")} {
			policy := s.newPolicy("own")
			policy.Read = append(policy.Read, s.path("granted"))
			policy.Mounts = []sandbox.Mount{
				{Dir: s.path("state/notes"), At: parent + "/notes"},
				{Dir: s.path("state/rules"), At: parent + "/rules", ReadOnly: true},
			}
			pathAccess, child := s.sandbox.ResolveAccess(*policy), s.startAgent(policy)
			notes, rules := pathAccess.ChildPath(s.path("state/notes")), pathAccess.ChildPath(s.path("state/rules"))
			if dir, _ := pathAccess.MountedAt(parent + "/notes"); (s.name == sandbox.TierNamespaces) != (notes == parent+"/notes" && dir == s.path("state/notes")) {
				t.Errorf("the directory is shown as %s, and %q is mounted", notes, dir)
			}
			child.expectAllowed("read", siblingFile)
			child.expectAllowed("write", notes+"/file", parent)
			if got, err := os.ReadFile(s.path("state/notes/file")); string(got) != parent {
				t.Errorf("the real file holds %q, %v", got, err)
			}
			for _, dir := range []string{rules, s.path("state/rules")} {
				assert.Contains(t, child.expectAllowed("read", dir+"/file"), secret)
				child.expectDenied("write", dir+"/file")
				child.expectDenied("write", dir+"/new")
			}
			s.startAgent(s.newPolicy("other")).expectDenied("read", notes+"/file")
			if _, err := os.Stat(parent); err == nil {
				t.Errorf("%s was made on the machine", parent)
			}
		}
		for _, mountPoint := range []string{"/", "/etc/ssl", "/usr", "/proc/1", "/dev/shm", s.path("state/own"), s.path("state/own/in"), s.root, "relative"} {
			policy := s.newPolicy("own")
			policy.Mounts = []sandbox.Mount{{Dir: s.path("state/notes"), At: mountPoint}}
			if childPath := s.sandbox.ResolveAccess(*policy).ChildPath(s.path("state/notes")); childPath != s.path("state/notes") {
				t.Errorf("a mount at %s is shown as %s", mountPoint, childPath)
			}
		}
	})
}

func TestSharedHomeIsWritableByNextSession(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		home := s.path("state/home")
		assert.NoError(t, os.Mkdir(home, 0o700))
		for _, session := range []string{"first", "second", "first"} {
			policy := s.newPolicy(session)
			policy.Private = append(policy.Private, home)
			child := s.startAgent(policy)
			child.expectAllowed("write", home+"/cache", session) // with mode 0644
			child.expectAllowed("sh", "mkdir -p -m 700 "+home+"/dir && touch "+home+"/dir/"+session)
		}
	})
}

func TestUIDTierExplainsFileModeDenial(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		interpreter := s.writeFile("home/bin/python", "#!/bin/sh\necho ran\n", 0o755)
		script, project := s.writeFile("project/server", "#!"+interpreter+"\n", 0o755), s.path("project")
		assert.NoError(t, os.Chmod(s.path("home"), 0o700))
		policy := s.newPolicy("own")
		policy.Read, policy.Write = append(policy.Read, s.path("home/bin")), []string{project}
		output, err := s.runProgram(sandbox.Spec{Path: script, Policy: policy})
		venv, denialReason := s.startAgent(policy).sendRequest("write", project+"/.venv"), s.sandbox.ResolveAccess(*policy).ExplainModeDenial(project+"/.venv", true)
		if s.name != sandbox.TierUID {
			if output != "ran\n" || err != nil || venv.Err != "" || denialReason != "" {
				t.Errorf("got %q, %v, %+v, %q", output, err, venv, denialReason)
			}
			return
		}
		assert.ErrorContains(t, err, "for its interpreter", "may not enter "+s.path("home")+":")
		assert.Contains(t, venv.Err+denialReason, "permission denied", "may not write "+project)

		assert.NoError(t, os.Chmod(s.path("home"), 0o701), os.Chmod(project, 0o757)) // the fixes that the errors suggest
		output, _ = s.runProgram(sandbox.Spec{Path: script, Policy: policy})
		assert.Contains(t, output, "ran")
		s.startAgent(policy).expectAllowed("write", project+"/.venv")

		s.hidden = append(s.hidden, s.writeSecret("settings", 0o644))
		s.startAgent(policy).expectDenied("read", s.path("settings")) // whatever its mode
	})
}
