//go:build soak

package soak

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/executord/executord/test/bench/measure"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/harnesskit"
	"github.com/executord/executord/test/support/testkit"
)

const (
	// planeHost does not resolve, so it is reachable only through the proxy. A loopback address would bypass the proxy.
	planeHost     = "plane.test"
	proxyPassword = "proxy-password-1"
)

func TestTLSThroughProxy(t *testing.T) {
	for name, socketPerServer := range channelModes {
		t.Run(name, func(t *testing.T) {
			f := newProxyFixture(t, socketPerServer)
			d := f.startProxiedDaemon(proxyPassword, f.caFile)
			ctx := testkit.Context(t)
			session, callers, err := openSession(ctx, f.plane.Executor(), "tls", []string{"a", "b"})
			assert.NoError(t, err)
			time.Sleep(2 * tokenTTL) // the connection must survive the expiry of its first tokens
			assert.NoError(t, callers[0].exchangeExpectingSuccess(ctx, newEchoCall(strings.Repeat(rand.Text(), 20000))))
			if connection := d.getStatus().Connection; connection.Connections != 1 || connection.Multiplexed == socketPerServer {
				t.Errorf("the connection status is %#v", connection)
			}

			f.proxy.Stop()
			f.startProxy()
			if err := callers[1].exchangeExpectingSuccess(ctx, newEchoCall("lost")); err == nil {
				t.Fatal("a call succeeded after the proxy restarted, so its channel bypassed the proxy")
			}
			reconnected, err := connectCaller(ctx, session, "b")
			assert.NoError(t, err)
			assert.NoError(t, reconnected.exchangeExpectingSuccess(ctx, newIdentityRequest("tls", "b")))
			assert.NoError(t, session.Stop(ctx, "done"))
			d.expectNotLogged(proxyPassword)
		})
	}
	t.Run("wrong password", func(t *testing.T) {
		f := newProxyFixture(t, false)
		d := f.startProxiedDaemon("wrong-password", f.caFile)
		d.expectConnectionFailure("user and password")
		d.expectNotLogged("wrong-password")
	})
	t.Run("unknown CA", func(t *testing.T) {
		newProxyFixture(t, false).startProxiedDaemon(proxyPassword, "").expectConnectionFailure("--ca-file")
	})
}

func (d *daemon) expectConnectionFailure(hint string) {
	testkit.WaitUntil(d.t, "the first connection attempt", func() bool { return bytes.Contains(d.Log(), []byte("link down")) })
	if connection := d.getStatus().Connection; connection.Connections > 0 || !strings.Contains(connection.LastError, hint) {
		d.t.Errorf("expected no connection and a hint about %q: %s", hint, connection.LastError)
	}
}

func (d *daemon) expectNotLogged(secret string) {
	if bytes.Contains(d.Log(), []byte(secret)) {
		d.t.Errorf("the log contains %s", secret)
	}
}

// proxyFixture is a control plane with a private CA, behind tinyproxy.
type proxyFixture struct {
	t                                 *testing.T
	plane                             *harnesskit.ControlPlane
	caFile, proxyConfig, proxyAddress string
	proxy                             *measure.Process
}

func newProxyFixture(t *testing.T, socketPerServer bool) *proxyFixture {
	dir := t.TempDir()
	f := &proxyFixture{t: t, caFile: filepath.Join(dir, "ca.pem"), proxyConfig: filepath.Join(dir, "tinyproxy.conf")}
	f.plane = harnesskit.NewUnstarted(t, harnesskit.Options{SocketPerServer: socketPerServer, TokenTTL: tokenTTL})
	f.plane.Server.TLS = &tls.Config{Certificates: []tls.Certificate{issueCertificate(t, f.caFile)}}
	f.plane.Server.StartTLS()
	// tinyproxy has no host mapping, but it can forward to an upstream proxy.
	upstreamProxy := httptest.NewServer(newTunnelHandler(f.plane.Server.Listener.Addr().String()))
	t.Cleanup(upstreamProxy.Close)
	var port string
	f.proxyAddress, port = findFreeAddress(t)
	assert.NoError(t, os.WriteFile(f.proxyConfig,
		fmt.Appendf(nil, "Listen 127.0.0.1\nPort %s\nBasicAuth daemon %s\nConnectPort 443\nUpstream http %s\n",
			port, proxyPassword, upstreamProxy.Listener.Addr()), 0o600))
	f.startProxy()
	return f
}

func (f *proxyFixture) startProxy() {
	f.proxy = measure.Start(f.t, exec.Command(testkit.Tool(f.t, "tinyproxy"), "-d", "-c", f.proxyConfig))
	waitForListener(f.t, f.proxyAddress)
}

func (f *proxyFixture) startProxiedDaemon(password, caFile string) *daemon {
	return startDaemon(f.t, "https://"+planeHost, "HTTPS_PROXY=http://daemon:"+password+"@"+f.proxyAddress, "EXECUTORD_CA_FILE="+caFile)
}

func newTunnelHandler(address string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		upstreamConn, err := net.Dial("tcp", address)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer upstreamConn.Close()
		clientConn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		_, _ = io.WriteString(clientConn, "HTTP/1.1 200 OK\r\n\r\n")
		var wg sync.WaitGroup
		for _, connPair := range [][2]net.Conn{{clientConn, upstreamConn}, {upstreamConn, clientConn}} {
			wg.Go(func() {
				defer connPair[0].Close()
				_, _ = io.Copy(connPair[0], connPair[1])
			})
		}
		wg.Wait()
	}
}

// issueCertificate creates a CA, writes its certificate to caFile, and returns a certificate for planeHost signed by it.
func issueCertificate(t testing.TB, caFile string) tls.Certificate {
	var issuer *x509.Certificate
	var issuerKey *ecdsa.PrivateKey
	sign := func(template *x509.Certificate) tls.Certificate {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		assert.NoError(t, err)
		template.NotAfter = time.Now().Add(time.Hour)
		if issuer == nil {
			issuer, issuerKey = template, key
		}
		certificateDER, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), issuerKey)
		assert.NoError(t, err)
		return tls.Certificate{Certificate: [][]byte{certificateDER}, PrivateKey: key}
	}
	ca := sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "soak CA"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	assert.NoError(t, os.WriteFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Certificate[0]}), 0o600))
	return sign(&x509.Certificate{Subject: pkix.Name{CommonName: planeHost}, DNSNames: []string{planeHost}})
}
