package chaos

import (
	"context"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"

	"github.com/coder/websocket"

	"github.com/executord/executord/proto"
	"github.com/executord/executord/proto/envelope"
	"github.com/executord/executord/test/support/harnesskit"
)

type faultKind int

const (
	faultKill faultKind = iota
	faultDisconnect
)

// frameKey identifies one of the four frames of a call: the request or the response of method.
type frameKey struct {
	callID, method string
	isResponse     bool
}

type fault struct {
	kind         faultKind
	forwardFirst bool // forward the frame before injecting the fault
}

// relay is a proxy between the daemon and the control plane. It records every result that the daemon
// sends, and injects faults at the frames that the seed selects.
type relay struct {
	plane      *harnesskit.ControlPlane
	killDaemon func()

	mu             sync.Mutex
	faults         map[frameKey]fault
	injectedCounts map[faultKind]int
	results        map[string][]string
}

func newRelay(random *rand.Rand) *relay {
	r := &relay{faults: map[frameKey]fault{}, injectedCounts: map[faultKind]int{}, results: map[string][]string{}}
	for i, n := range random.Perm(callCount)[:killCount+disconnectCount] {
		method := []string{proto.MethodToolCall, proto.MethodToolResult}[random.IntN(2)]
		key := frameKey{callID: formatCallID(n), method: method, isResponse: random.IntN(2) == 0}
		scheduledFault := fault{kind: faultKill, forwardFirst: random.IntN(2) == 0}
		if i < disconnectCount {
			scheduledFault.kind = faultDisconnect
		}
		r.faults[key] = scheduledFault
	}
	return r
}

func (r *relay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if !strings.HasSuffix(request.URL.Path, "/channel") || request.URL.Query().Get("channel") == proto.ChannelMCP {
		r.plane.ServeHTTP(w, request)
		return
	}
	url := r.plane.Server.URL + request.URL.RequestURI()
	plane, _, err := websocket.Dial(request.Context(), url, &websocket.DialOptions{ //nolint:bodyclose // Dial closes it
		Subprotocols: []string{proto.V11}, HTTPHeader: http.Header{"Authorization": request.Header["Authorization"]},
	})
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer plane.CloseNow() //nolint:errcheck // an abrupt close is intended
	daemon, err := websocket.Accept(w, request, &websocket.AcceptOptions{Subprotocols: []string{proto.V11}})
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var requests sync.Map // maps the sender and id of a request to its frameKey
	var wg sync.WaitGroup
	for _, connPair := range [][2]*websocket.Conn{{daemon, plane}, {plane, daemon}} {
		wg.Go(func() {
			defer cancel()
			r.forwardFrames(ctx, connPair[0], connPair[1], &requests)
		})
	}
	wg.Wait()
	_ = daemon.CloseNow()
}

func (r *relay) forwardFrames(ctx context.Context, from, to *websocket.Conn, requests *sync.Map) {
	type request struct {
		sender *websocket.Conn
		id     string
	}
	for {
		kind, frame, err := from.Read(ctx)
		if err != nil {
			return
		}
		message, _ := envelope.Scan(frame)
		key := frameKey{callID: envelope.Text(envelope.Get(message.Params, "tool_call_id")), method: envelope.Text(message.Method)}
		if message.IsRequest() {
			requests.Store(request{from, string(message.ID)}, key)
		} else if requestKey, ok := requests.LoadAndDelete(request{to, string(message.ID)}); ok {
			key = requestKey.(frameKey)
			key.isResponse = true
		}
		scheduledFault, hasFault := r.recordFrame(key, message)
		if (!hasFault || scheduledFault.forwardFirst) && to.Write(ctx, kind, frame) != nil && !hasFault {
			return
		}
		if hasFault {
			if scheduledFault.kind == faultKill {
				r.killDaemon()
			}
			return
		}
	}
}

// recordFrame records a result frame, and removes and returns the fault scheduled for key, if there is one.
func (r *relay) recordFrame(key frameKey, message envelope.Message) (fault, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if key.method == proto.MethodToolResult && !key.isResponse {
		r.results[key.callID] = append(r.results[key.callID], string(message.Params))
	}
	scheduledFault, hasFault := r.faults[key]
	if hasFault {
		delete(r.faults, key)
		r.injectedCounts[scheduledFault.kind]++
	}
	return scheduledFault, hasFault
}
