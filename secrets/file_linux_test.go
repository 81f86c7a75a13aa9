package secrets

import (
	"bytes"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// Without its ACL, the file's mode of 0640 would let the owning group read the secret.
func TestWriteKeepsACL(t *testing.T) {
	acl := []byte{
		2, 0, 0, 0, // version
		0x01, 0, 6, 0, 0xff, 0xff, 0xff, 0xff, // user::rw-
		0x02, 0, 4, 0, 0xfe, 0xff, 0, 0, // user:65534:r--
		0x04, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, // group::---
		0x10, 0, 4, 0, 0xff, 0xff, 0xff, 0xff, // mask::r--
		0x20, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, // other::---
	}
	path := t.TempDir() + "/token"
	if err := os.WriteFile(path, []byte("old"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := unix.Setxattr(path, aclAttribute, acl, 0); err != nil {
		t.Skipf("the file system has no ACLs: %v", err)
	}
	if err := NewResolver(nil).Put(t.Context(), Ref{Scheme: SchemeFile, Path: path}, NewValue("new")); err != nil {
		t.Fatal(err)
	}
	actual := make([]byte, len(acl))
	if _, err := unix.Getxattr(path, aclAttribute, actual); err != nil || !bytes.Equal(actual, acl) {
		t.Errorf("the ACL is %x, %v", actual, err)
	}
}
