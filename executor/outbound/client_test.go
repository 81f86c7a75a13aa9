package outbound

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

// startTLSServer serves handler with a certificate for plane.test and loopback, and returns its CA file.
func startTLSServer(t *testing.T, validFrom time.Time, handler http.Handler) (*httptest.Server, string) {
	publicKey, privateKey, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{"plane.test"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: validFrom, NotAfter: validFrom.Add(48 * time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, publicKey, privateKey)
	caFile := filepath.Join(t.TempDir(), "ca.pem")
	// The file has a BOM and CRLF line endings, as Windows editors write.
	pemText := "\ufeff" + strings.ReplaceAll(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), "\n", "\r\n")
	assert.NoError(t, err, os.WriteFile(caFile, []byte(pemText), 0o600))
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: privateKey}}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server, caFile
}

// newProxyHandler returns a proxy that requires user:pass and tunnels every CONNECT to address.
func newProxyHandler(address string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch authorization := r.Header.Get("Proxy-Authorization"); {
		case authorization == "":
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		case authorization != "Basic dXNlcjpwYXNz":
			w.WriteHeader(http.StatusUnauthorized) // as tinyproxy does
			return
		}
		upstreamConn, err := net.Dial("tcp", address)
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer upstreamConn.Close()
		clientConn, _, _ := http.NewResponseController(w).Hijack()
		defer clientConn.Close()
		_, _ = io.WriteString(clientConn, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(upstreamConn, clientConn) }()
		_, _ = io.Copy(clientConn, upstreamConn)
	}
}

func newTestClient(t *testing.T, proxy, caFile string) *http.Client {
	for name, value := range map[string]string{"HTTPS_PROXY": proxy, "HTTP_PROXY": "", "NO_PROXY": "inside.test"} {
		t.Setenv(name, value)
		t.Setenv(strings.ToLower(name), value)
	}
	c, err := NewClient(Options{CAFile: caFile})
	assert.NoError(t, err)
	t.Cleanup(c.CloseIdleConnections)
	return c
}

func sendGet(c *http.Client, address string) error {
	response, err := c.Get(address)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func TestWebSocketsUseTheProxyAndTheCA(t *testing.T) {
	validFrom := time.Now().Add(-time.Hour)
	server, serverCA := startTLSServer(t, validFrom, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			_ = conn.Close(4005, "")
		}
	}))
	proxyHandler := newProxyHandler(server.Listener.Addr().String())
	httpProxy := httptest.NewServer(proxyHandler)
	defer httpProxy.Close()
	tlsProxy, proxyCA := startTLSServer(t, validFrom, proxyHandler)
	serverPEM, _ := os.ReadFile(serverCA)
	proxyPEM, _ := os.ReadFile(proxyCA)
	assert.NoError(t, os.WriteFile(serverCA, append(serverPEM, proxyPEM...), 0o600))
	for _, proxy := range []string{httpProxy.URL, tlsProxy.URL} {
		ctx, c := testkit.Context(t), newTestClient(t, strings.Replace(proxy, "://", "://user:pass@", 1), serverCA)
		conn, _, err := websocket.Dial(ctx, "wss://plane.test/channel", &websocket.DialOptions{HTTPClient: c}) //nolint:bodyclose // Dial closes it
		if err != nil {
			t.Fatalf("through %s: %v", proxy, err)
		}
		if _, _, err := conn.Read(ctx); websocket.CloseStatus(err) != 4005 {
			t.Errorf("through %s: %v", proxy, err)
		}
		if proxyURL, _ := c.Transport.(transport).Proxy(httptest.NewRequest(http.MethodGet, "https://inside.test", nil)); proxyURL != nil {
			t.Errorf("NO_PROXY was ignored: %v", proxyURL)
		}
	}
}

func TestErrorsNameTheHop(t *testing.T) {
	server, _ := startTLSServer(t, time.Now().Add(-time.Hour), http.NotFoundHandler())
	notYetValidServer, notYetValidCA := startTLSServer(t, time.Now().Add(24*time.Hour), http.NotFoundHandler())
	proxy := httptest.NewServer(newProxyHandler(server.Listener.Addr().String()))
	defer proxy.Close()
	closedServer := httptest.NewServer(nil)
	closedServer.Close()
	addWrongPassword := func(url string) string { return strings.Replace(url, "://", "://user:hunter2@", 1) }
	for name, c := range map[string]struct {
		proxy, caFile, url string
		hop                Hop
		expectedMessage    string
	}{
		"proxy down":     {addWrongPassword(closedServer.URL), "", "https://plane.test", HopProxy, "HTTPS_PROXY"},
		"proxy password": {addWrongPassword(proxy.URL), "", "https://plane.test", HopProxy, "user and password"},
		"no password":    {proxy.URL, "", "https://plane.test", HopProxy, "user and password"},
		"server down":    {"", "", closedServer.URL, HopTCP, "refused"},
		"private CA":     {"", "", server.URL, HopTLS, "--ca-file"},
		"wrong clock":    {"", notYetValidCA, notYetValidServer.URL, HopTLS, "clock"},
		"not TLS":        {"", "", strings.Replace(proxy.URL, "http", "https", 1), HopTLS, "scheme"},
	} {
		err := sendGet(newTestClient(t, c.proxy, c.caFile), c.url)
		hopErr, ok := errors.AsType[*HopError](err)
		if !ok || hopErr.Hop != c.hop || !strings.Contains(err.Error(), c.expectedMessage) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestCrossOriginRedirectIsRejected(t *testing.T) {
	otherOrigin := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") }))
	defer otherOrigin.Close()
	mux := http.NewServeMux()
	mux.Handle("/cross-origin", http.RedirectHandler(otherOrigin.URL, http.StatusTemporaryRedirect))
	mux.Handle("/same-origin", http.RedirectHandler("/", http.StatusTemporaryRedirect))
	server := httptest.NewServer(mux)
	defer server.Close()
	c := newTestClient(t, "", "")
	crossOriginErr, sameOriginErr := sendGet(c, server.URL+"/cross-origin"), sendGet(c, server.URL+"/same-origin")
	if crossOriginErr == nil || sameOriginErr != nil {
		t.Errorf("cross-origin: %v; same-origin: %v", crossOriginErr, sameOriginErr)
	}
}

func TestPlainHTTPIsForLoopbackOnly(t *testing.T) {
	for address, allowed := range map[string]bool{
		"https://plane.test": true, "wss://plane.test/x": true, "http://localhost:1": true, "ws://127.0.0.2": true, "http://[::1]:1": true,
		"http://plane.test": false, "ws://10.0.0.1": false, "http://localhost.plane.test": false, "http://127.0.0.1.plane.test": false,
		"http://0.0.0.0": false, "https://u:hunter2@plane.test": false, "plane.test": false, "ftp://localhost": false, "": false,
	} {
		if _, err := ParseURL(address); (err == nil) != allowed || err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", address, err)
		}
	}
}

func TestInvalidCAFileIsRejected(t *testing.T) {
	for _, path := range []string{filepath.Join(t.TempDir(), "missing"), "client.go"} {
		if _, err := NewClient(Options{CAFile: path}); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: %v", path, err)
		}
	}
}
