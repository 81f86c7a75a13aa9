package fakebma

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/coder/websocket"
)

// socketPath differs from the published path, because an executor must dial the ws_url of the token response.
const socketPath = "/relay/7/socket"

// SetRejection makes later requests to endpoint fail with the HTTP status. A status of 0 restores normal handling.
// The endpoints are "token", "control" and "mcp".
func (p *ControlPlane) SetRejection(endpoint string, status int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rejections[endpoint] = status
}

// WaitForRejection waits for the next rejected request to endpoint.
func (p *ControlPlane) WaitForRejection(endpoint string) {
	p.t.Helper()
	dequeue[int](p, "rejection of "+endpoint)
}

// Tokens returns every short-lived token that was issued.
func (p *ControlPlane) Tokens() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.tokens))
}

// Artifact returns the bytes that were uploaded as the artifact id.
func (p *ControlPlane) Artifact(id string) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.artifacts[id]
}

func (p *ControlPlane) rejectIfConfigured(endpoint string, w http.ResponseWriter, r *http.Request) bool {
	p.mu.Lock()
	status := p.rejections[endpoint]
	p.mu.Unlock()
	if status != 0 {
		http.Error(w, "no use for "+getBearerToken(r), status) // some servers echo the token
		p.enqueue("rejection of "+endpoint, status)
	}
	return status != 0
}

func getBearerToken(r *http.Request) string {
	if token, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); ok {
		return token
	}
	return ""
}

func (p *ControlPlane) serveTokenExchange(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil || p.rejectIfConfigured("token", w, r) {
		return
	}
	if getBearerToken(r) != Credential {
		http.Error(w, "bad credential "+getBearerToken(r), http.StatusUnauthorized)
		return
	}
	p.appendTranscript(body)
	p.checkSchema("token exchange", body)
	if decodeJSON[Register](body).EnvironmentID != p.environmentID() || r.Header.Get("Content-Type") != "application/json" {
		p.reportViolation("token exchange of type %q: %s", r.Header.Get("Content-Type"), body)
	}
	token, scope := rand.Text()+"."+rand.Text()+"."+rand.Text(), []string{"control", "mcp"}
	if p.options.Machine {
		scope = scope[:1]
	}
	p.mu.Lock()
	p.tokens[token] = time.Now().Add(p.options.TokenLifetime)
	p.mu.Unlock()
	_, _ = w.Write(encodeJSON(Object{
		"executor_id": ExecutorID, "token": token, "expires_in": int(p.options.TokenLifetime.Seconds()),
		"ws_url": "ws://" + r.Host + socketPath + "?region=here", "channel_scope": scope, "added_later": true,
	}))
}

// getTokenExpiry returns when token expires. An unknown token is a violation, and counts as expired.
func (p *ControlPlane) getTokenExpiry(token string) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	expiry, isIssued := p.tokens[token]
	if !isIssued {
		p.reportViolation("token %q was not issued by this control plane", token)
	}
	return expiry
}

func (p *ControlPlane) serveUpgrade(w http.ResponseWriter, r *http.Request) {
	query, expiry := r.URL.Query(), p.getTokenExpiry(getBearerToken(r))
	endpoint := cmp.Or(query.Get("channel"), "control")
	if query.Get("region") != "here" || strings.Contains(r.URL.RawQuery, getBearerToken(r)) {
		p.reportViolation("dialled %s", r.URL)
	}
	switch {
	case p.rejectIfConfigured(endpoint, w, r):
	case time.Now().After(expiry):
		http.Error(w, "token expired", http.StatusUnauthorized)
	case endpoint == "control":
		if socket := p.acceptSocket(w, r, p.listSubprotocols()...); socket != nil {
			p.serveControl(socket, getBearerToken(r))
		}
	case endpoint != "mcp" || p.options.Machine:
		p.reportViolation("dialled %s, which is outside the token's scope", r.URL)
		http.Error(w, "outside the scope", http.StatusForbidden)
	case p.options.Mux:
		p.serveMux(w, r)
	default:
		p.serveSocket(w, r)
	}
}

func (p *ControlPlane) listSubprotocols() []string {
	if p.options.V1 {
		return []string{V1}
	}
	return []string{V11, V1}
}

func (p *ControlPlane) acceptSocket(w http.ResponseWriter, r *http.Request, subprotocols ...string) *websocket.Conn {
	socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: subprotocols})
	if err != nil {
		return nil
	}
	if socket.Subprotocol() == "" {
		p.reportViolation("%s offered %q, and none of %q", r.URL, r.Header.Values("Sec-WebSocket-Protocol"), subprotocols)
	}
	socket.SetReadLimit(64 << 20) // far above every protocol limit, so that an oversized frame is reported as a violation
	return socket
}

// readText returns the next frame of socket. A frame that is not UTF-8 text is a violation.
func (p *ControlPlane) readText(socket *websocket.Conn) ([]byte, error) {
	messageType, frame, err := socket.Read(p.ctx)
	if err == nil && (messageType != websocket.MessageText || !utf8.Valid(frame)) {
		p.reportViolation("a frame that is not text: %.200q", frame)
	}
	return frame, err
}

func (p *ControlPlane) serveUpload(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	p.appendTranscript(body)
	p.getTokenExpiry(getBearerToken(r))
	digest, mimeType := fmt.Sprintf("sha256:%x", sha256.Sum256(body)), r.Header.Get("Content-Type")
	if r.Header.Get("X-BMA-Artifact-Digest") != digest || mimeType == "" || len(body) > 16<<20 ||
		!p.isAssigned(r.Header.Get("X-BMA-Session-ID")) {
		p.reportViolation("invalid artifact upload: %d bytes, digest %s, headers %v", len(body), digest, r.Header)
	}
	id := p.newID("art_")
	p.mu.Lock()
	p.artifacts[id] = body
	p.mu.Unlock()
	w.WriteHeader(http.StatusCreated)
	_, _ = w.Write(encodeJSON(Object{"artifact_id": id, "mime_type": mimeType, "size_bytes": len(body), "digest": digest}))
}
