// Package harnesskit is the test fixture for executor/harness: a control plane on a loopback HTTP
// server, with one executor credential.
package harnesskit

import (
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/executord/executord/executor/harness"
	"github.com/executord/executord/secrets"
	"github.com/executord/executord/test/support/assert"
)

// The identity of the fixture's executor. Credential is its environment key or its machine token.
const (
	EnvironmentID = "env_1"
	KeyID         = "one"
	MachineID     = "m1"
	Credential    = "key-0123456789abcdef"
)

// Options configure a ControlPlane.
type Options struct {
	harness.Options
	// MachineScope adds Credential as the token of MachineID, not as a key of EnvironmentID.
	MachineScope bool
}

// ControlPlane is a harness behind an HTTP server. Both are closed when the test ends.
type ControlPlane struct {
	Server *httptest.Server

	t       testing.TB
	options Options
	current atomic.Pointer[instance]

	mu         sync.Mutex
	webSockets []net.Conn
}

// instance is the state that Restart replaces.
type instance struct {
	harness  *harness.Harness
	executor *harness.Executor
}

// Start returns a ControlPlane that serves HTTP without TLS.
func Start(t testing.TB, options Options) *ControlPlane {
	t.Helper()
	p := NewUnstarted(t, options)
	p.Server.Start()
	return p
}

// NewUnstarted returns a ControlPlane whose Server the caller configures and starts.
func NewUnstarted(t testing.TB, options Options) *ControlPlane {
	t.Helper()
	p := &ControlPlane{t: t, options: options}
	p.createInstance()
	p.Server = httptest.NewUnstartedServer(p)
	p.Server.Config.ConnState = p.trackWebSocket
	t.Cleanup(func() {
		p.Harness().Close()
		p.Server.Close()
	})
	return p
}

func (p *ControlPlane) createInstance() {
	next := &instance{harness: harness.New(p.options.Options)}
	var err error
	if p.options.MachineScope {
		next.executor, err = next.harness.AddMachine(MachineID, secrets.NewValue(Credential))
	} else {
		next.executor, err = next.harness.AddEnvironmentKey(EnvironmentID, KeyID, secrets.NewValue(Credential))
	}
	assert.NoError(p.t, err)
	p.current.Store(next)
}

// Harness returns the current harness. Restart replaces it.
func (p *ControlPlane) Harness() *harness.Harness { return p.current.Load().harness }

// Executor returns the current harness's executor for Credential.
func (p *ControlPlane) Executor() *harness.Executor { return p.current.Load().executor }

// ServeHTTP passes the request to the current harness.
func (p *ControlPlane) ServeHTTP(w http.ResponseWriter, r *http.Request) { p.Harness().ServeHTTP(w, r) }

// Env returns the variables with which `executord run` connects to the started Server.
func (p *ControlPlane) Env() []string {
	if p.options.MachineScope {
		return []string{"BMA_BASE_URL=" + p.Server.URL, "BMA_MACHINE_ID=" + MachineID, "BMA_MACHINE_TOKEN=" + Credential}
	}
	return EnvironmentVariables(p.Server.URL)
}

// EnvironmentVariables returns the variables with which `executord run` connects in environment scope
// through baseURL, which may be a proxy in front of the Server.
func EnvironmentVariables(baseURL string) []string {
	return []string{"BMA_BASE_URL=" + baseURL, "BMA_ENVIRONMENT_ID=" + EnvironmentID, "BMA_ENVIRONMENT_KEY=" + Credential}
}

// Restart discards every session and token, and responds with 503 for downtime. The address does not
// change, as behind a load balancer.
func (p *ControlPlane) Restart(downtime time.Duration) {
	p.Harness().Close()
	p.Server.CloseClientConnections()
	time.Sleep(downtime)
	p.createInstance()
}

// DropWebSockets closes the TCP connection of every WebSocket, without a close frame.
func (p *ControlPlane) DropWebSockets() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.webSockets {
		_ = conn.Close()
	}
	p.webSockets = nil
}

func (p *ControlPlane) trackWebSocket(conn net.Conn, state http.ConnState) {
	if state == http.StateHijacked {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.webSockets = append(p.webSockets, conn)
	}
}
