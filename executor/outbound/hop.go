package outbound

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"
)

// Hop is a stage of establishing a connection.
type Hop string

// The hops, in order.
const (
	HopProxy Hop = "proxy"
	HopDNS   Hop = "DNS lookup"
	HopTCP   Hop = "TCP connection"
	HopTLS   Hop = "TLS handshake"
)

// HopError reports the stage at which a connection attempt failed.
type HopError struct {
	Hop  Hop
	Host string // the proxy host for HopProxy, otherwise the server host
	Err  error
	Hint string // the likely fix
}

func (e *HopError) Error() string {
	return fmt.Sprintf("%s (%s) failed: %v; %s", e.Hop, e.Host, e.Err, e.Hint)
}

func (e *HopError) Unwrap() error { return e.Err }

// classifyError wraps a connection failure in a *HopError. Any other error is returned unchanged, or
// prefixed with the proxy host if proxy is not nil.
func classifyError(err error, target, proxy *url.URL) error {
	if isErrorType[*HopError](err) {
		return err
	}
	opErr, _ := errors.AsType[*net.OpError](err)
	switch {
	case opErr != nil && opErr.Op == "proxyconnect" && proxy != nil:
		return &HopError{HopProxy, proxy.Host, opErr.Err, "check HTTPS_PROXY, and --ca-file if the proxy uses TLS"}
	case isErrorType[*net.DNSError](err):
		return &HopError{HopDNS, target.Hostname(), err, "check the name, or set HTTPS_PROXY if this network needs a proxy"}
	case opErr != nil && opErr.Op == "dial":
		return &HopError{HopTCP, target.Host, err, "check that the server is up, or set HTTPS_PROXY if this network needs a proxy"}
	case isErrorType[*tls.CertificateVerificationError](err):
		return &HopError{HopTLS, target.Host, err, getCertificateHint(err)}
	case isErrorType[tls.RecordHeaderError](err), errors.Is(err, http.ErrSchemeMismatch):
		return &HopError{HopTLS, target.Host, errors.New("the response was not TLS"), "check the scheme and the port"}
	case proxy != nil:
		return fmt.Errorf("through the proxy %s: %w", proxy.Host, err)
	}
	return err
}

func getCertificateHint(err error) string {
	if certErr, ok := errors.AsType[x509.CertificateInvalidError](err); ok && certErr.Reason == x509.Expired {
		return "either the certificate has expired or this machine's clock is wrong: it reads " + time.Now().UTC().Format(time.RFC3339)
	}
	if isErrorType[x509.HostnameError](err) {
		return "use the name that the certificate was issued for"
	}
	return "for a private CA or an inspecting proxy, give its certificate with --ca-file"
}

func isErrorType[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
