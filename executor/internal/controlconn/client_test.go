package controlconn

import (
	"encoding/json/jsontext"
	"testing"

	"github.com/coder/websocket"

	"github.com/executord/executord/proto"
	"github.com/executord/executord/proto/rpc"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

func TestInvalidRegisterResultIsNotARegistration(t *testing.T) {
	f := newFixture(t)
	results := []string{
		`null`, `{}`, `[]`, `{"executor_id":"exec_1"}`, `{"executor_id":"exec_1","connection_id":"c","protocol":"bma.executor.v1"}`,
	}
	f.rpcHook = func(conn *serverConn, request *rpc.Request) bool {
		if conn.number <= len(results) {
			request.Reply(jsontext.Value(results[conn.number-1]), nil)
		}
		return conn.number <= len(results)
	}
	conn := f.startClient().nextConn()
	assert.NoError(t, conn.Call(f.ctx, proto.MethodAssign, nil, nil))
	assert.Equal(t, conn.number, 6)
	assert.Equal(t, conn.registerParams.Resume, nil)
	assert.Equal(t, f.client.Status().RegistrationCount, 1)
}

func TestUnresponsiveConnectionIsRedialled(t *testing.T) {
	f := newFixture(t)
	f.registration.LeaseTTL = 300
	f.rpcHook = func(conn *serverConn, request *rpc.Request) bool {
		return conn.number == 1 && request.Method == proto.MethodHeartbeat
	}
	firstConn := f.startClient().nextConn()
	assert.Equal(t, f.nextConn().registerParams.Resume.LastConnectionID, "c1")
	assert.Equal(t, testkit.Receive(t, firstConn.runErr) != nil, true)
}

func TestRejectedHeartbeatCausesReconnect(t *testing.T) {
	f := newFixture(t)
	f.registration.HeartbeatInterval = 10
	f.rpcHook = func(conn *serverConn, request *rpc.Request) bool {
		shouldReject := conn.number == 1 && request.Method == proto.MethodHeartbeat
		if shouldReject {
			request.Reply(nil, proto.Errorf(proto.CodeInvalidParams, "unknown connection"))
		}
		return shouldReject
	}
	f.startClient().nextConn()
	assert.Equal(t, f.nextConn().number, 2)
}

func TestWithLeaseSkipsAReplacedConnection(t *testing.T) {
	f := newFixture(t)
	// A response shows that the client has finished its registration.
	waitForClientConn := func(conn *serverConn) *Conn {
		assert.NoError(t, conn.Call(f.ctx, proto.MethodAssign, nil, nil))
		return f.client.Status().Conn
	}
	firstConn := f.startClient().nextConn()
	oldConn := waitForClientConn(firstConn)
	firstConn.Close(f.ctx, websocket.StatusGoingAway, "")
	newConn := waitForClientConn(f.nextConn())

	var calls []string
	f.client.WithLease(oldConn, func() { calls = append(calls, "old") })
	f.client.WithLease(newConn, func() { calls = append(calls, "new") })
	f.client.ReleaseLease()
	f.client.WithLease(newConn, func() { calls = append(calls, "released") })
	assert.Equal(t, calls, []string{"new"})
}
