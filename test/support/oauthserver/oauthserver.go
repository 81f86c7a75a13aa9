// Package oauthserver puts an MCP server behind a strict OAuth server on
// loopback: PKCE and the resource are required, and using a refresh token twice
// revokes the grant.
package oauthserver

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"testing"

	"golang.org/x/oauth2"
)

// ClientID is the id of the only client that the server registers and accepts.
const ClientID = "registered-client"

// Server has one grant, which starts with the tokens access-token-0 (expired)
// and refresh-token-0.
type Server struct {
	// MCPURL is the protected server's URL, and TokenURL is the token endpoint.
	MCPURL, TokenURL string
	// OnTokenAccepted receives each accepted access token. Set it before the first request.
	OnTokenAccepted func(handleToken string)

	mu            sync.Mutex
	tokenSerial   int
	expired       bool
	revoked       bool
	refreshCount  int
	codeChallenge string
}

// New serves mcpHandler at /mcp until the test ends.
func New(t testing.TB, mcpHandler http.Handler) *Server {
	mux := http.NewServeMux()
	httpServer := httptest.NewServer(mux)
	t.Cleanup(httpServer.Close)
	baseURL := httpServer.URL
	s := &Server{MCPURL: baseURL + "/mcp", TokenURL: baseURL + "/id/token", expired: true}
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, r *http.Request) {
		if s.isAuthorized(r) {
			mcpHandler.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer resource_metadata="%s/about", scope="read"`, baseURL))
		w.WriteHeader(http.StatusUnauthorized)
	})
	mux.HandleFunc("GET /about", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, `{"resource":%q,"authorization_servers":["%s/id"]}`, s.MCPURL, baseURL)
	})
	mux.HandleFunc("GET /.well-known/oauth-authorization-server/id", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, `{"issuer":"%[1]s/id","authorization_endpoint":"%[1]s/id/authorize","token_endpoint":"%[1]s/id/token",`+
			`"registration_endpoint":"%[1]s/id/register","response_types_supported":["code"],`+
			`"code_challenge_methods_supported":["S256"]}`, baseURL)
	})
	mux.HandleFunc("POST /id/register", func(w http.ResponseWriter, r *http.Request) {
		var client struct {
			RedirectURIs json.RawMessage `json:"redirect_uris"`
		}
		if err := json.NewDecoder(r.Body).Decode(&client); err != nil {
			t.Error(err)
		}
		writeJSON(w, http.StatusCreated, `{"client_id":%q,"token_endpoint_auth_method":"none","redirect_uris":%s}`,
			ClientID, client.RedirectURIs)
	})
	mux.HandleFunc("GET /id/authorize", s.handleAuthorize)
	mux.HandleFunc("POST /id/token", s.handleToken)
	return s
}

func writeJSON(w http.ResponseWriter, status int, format string, args ...any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	fmt.Fprintf(w, format, args...)
}

// ExpireAccessToken invalidates the current access token.
func (s *Server) ExpireAccessToken() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expired = true
}

// RefreshCount returns the number of refresh requests, including rejected ones.
func (s *Server) RefreshCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refreshCount
}

func (s *Server) isAuthorized(r *http.Request) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	token := fmt.Sprint("access-token-", s.tokenSerial)
	ok := !s.expired && !s.revoked && r.Header.Get("Authorization") == "Bearer "+token
	if ok && s.OnTokenAccepted != nil {
		s.OnTokenAccepted(token)
	}
	return ok
}

// handleAuthorize grants consent immediately.
func (s *Server) handleAuthorize(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.codeChallenge = r.FormValue("code_challenge")
	query := url.Values{"code": {"the-code"}, "state": {r.FormValue("state")}}
	http.Redirect(w, r, r.FormValue("redirect_uri")+"?"+query.Encode(), http.StatusFound)
}

func (s *Server) handleToken(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.FormValue("client_id") != ClientID || r.FormValue("resource") != s.MCPURL {
		writeJSON(w, http.StatusBadRequest, `{"error":"invalid_request"}`)
		return
	}
	if r.FormValue("grant_type") == "refresh_token" {
		s.refreshCount++
		s.revoked = s.revoked || r.FormValue("refresh_token") != fmt.Sprint("refresh-token-", s.tokenSerial)
	} else {
		s.revoked = r.FormValue("code") != "the-code" || oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) != s.codeChallenge
	}
	if s.revoked {
		writeJSON(w, http.StatusBadRequest, `{"error":"invalid_grant"}`)
		return
	}
	s.tokenSerial, s.expired = s.tokenSerial+1, false
	writeJSON(w, http.StatusOK,
		`{"access_token":"access-token-%d","refresh_token":"refresh-token-%[1]d","token_type":"Bearer","expires_in":3600}`, s.tokenSerial)
}

// GrantConsent requests authURL like a browser on another machine, and
// returns the redirect URL without following it.
func GrantConsent(t testing.TB, authURL string) string {
	browser := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	resp, err := browser.Get(authURL)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	return resp.Header.Get("Location")
}
