package executor

import (
	"testing"
	"time"

	"github.com/executord/executord/proto"
	"github.com/executord/executord/test/support/assert"
)

func TestReadNotificationUsesNoWaitingReadSlot(t *testing.T) {
	f := newFixture(t)
	f.registration.Limits.MaxConcurrentProcessReads = 1
	conn := f.startExecutor().nextConn()
	conn.assignSession(newAssignParams("s1"))
	ref := proto.ProcessRef{SessionID: "s1", ProcessID: "p"}
	start := proto.ProcessStartParams{Argv: []string{"cat"}, Stdin: "open"}
	start.SessionID, start.ProcessID = ref.SessionID, ref.ProcessID
	assert.NoError(f, conn.Call(f.ctx, proto.MethodProcessStart, start, nil))

	read := proto.ProcessReadParams{ProcessRef: ref, Stream: "stdout", Wait: proto.ToMillis(time.Millisecond)}
	assert.NoError(f, conn.Notify(f.ctx, proto.MethodProcessRead, read))
	assert.NoError(f, conn.Call(f.ctx, proto.MethodProcessRead, read, nil))
}
