package outbox

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/executord/executord/test/support/assert"
)

func TestFullDiskIsReportedAndPreservesRecords(t *testing.T) {
	home := t.TempDir()
	if err := syscall.Mount("tmpfs", home, "tmpfs", 0, "size=1m"); err != nil {
		t.Skipf("cannot mount a tmpfs: %v", err)
	}
	t.Cleanup(func() { assert.NoError(t, syscall.Unmount(home, syscall.MNT_DETACH)) })
	box := openBox(t, Path(home, "a"))
	assertBegin(t, box, newKey(1), Unknown, "")
	if err := os.WriteFile(home+"/filler", make([]byte, 4<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	result := bytes.Repeat([]byte("r"), 100_000)
	if err := box.Finish(newKey(1), result); err == nil || !strings.Contains(err.Error(), "the disk is full") {
		t.Errorf("storing: %v", err)
	}
	if _, err := Open(Path(home, "b")); err == nil || !strings.Contains(err.Error(), "the disk is full") || Exists(Path(home, "b")) {
		t.Errorf("creating: %v", err)
	}
	assert.NoError(t, os.Remove(home+"/filler"))
	assertBegin(t, box, newKey(1), Started, "")
	assert.NoError(t, box.Finish(newKey(1), result))
}
