package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/executord/executord/executor"
	"github.com/executord/executord/executor/outbound"
)

const checkTimeout = 30 * time.Second

// Connection has the token source and HTTP client for a control plane.
type Connection struct {
	Tokens *executor.Tokens
	Client *http.Client
}

// probe is the result of one unauthenticated request. It uses the daemon's HTTP transport, so
// each hop behaves as it would for the daemon.
type probe struct {
	target, proxy *url.URL
	response      *http.Response
	err           error
}

func (r *Report) checkConnection(ctx context.Context, connection *Connection, configErr error) {
	var p probe
	steps := []step{
		{name: "identity", run: func() Check {
			if configErr != nil {
				return newFailure(configErr, "give doctor the BMA_* variables or flags that `executord run` gets")
			}
			p = sendProbe(ctx, connection)
			return newPass("%s", connection.Tokens.Origin())
		}},
		{name: "proxy", run: p.checkProxy},
		{name: "dns", run: func() Check { return p.checkDirect(outbound.HopDNS, p.target.Hostname()) }},
		{name: "tcp", run: func() Check { return p.checkDirect(outbound.HopTCP, p.target.Host) }},
		{name: "tls", run: p.checkTLS},
		{name: "http", run: p.checkResponse},
		{name: "clock", run: p.checkClock, nonBlocking: true},
		{name: "token", run: func() Check { return checkToken(ctx, connection.Tokens) }},
	}
	if connection == nil && configErr == nil {
		for i := range steps {
			steps[i].run = func() Check { return newSkip("no control plane is configured") }
		}
	}
	r.runSteps(steps...)
}

func sendProbe(ctx context.Context, connection *Connection) (p probe) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, connection.Tokens.Origin(), nil) // NewTokens has parsed it
	p.target = request.URL
	if selectProxy := outbound.Proxy(connection.Client); selectProxy != nil {
		p.proxy, _ = selectProxy(request) // the request fails with the same error
	}
	p.response, p.err = connection.Client.Transport.RoundTrip(request) //nolint:bodyclose // closed below
	if p.err == nil {
		p.response.Body.Close()
	}
	return p
}

// findHopFailure returns a failed Check and true if the request failed at hop.
func (p *probe) findHopFailure(hop outbound.Hop) (Check, bool) {
	e, ok := errors.AsType[*outbound.HopError](p.err)
	if !ok || e.Hop != hop {
		return Check{}, false
	}
	return newFailure(fmt.Errorf("%s: %w", e.Host, e.Err), e.Hint), true
}

func (p *probe) checkProxy() Check {
	if check, ok := p.findHopFailure(outbound.HopProxy); ok {
		return check
	}
	if p.proxy == nil {
		return newSkip("none is set for this host")
	}
	return newPass("%s", p.proxy.Host)
}

func (p *probe) checkDirect(hop outbound.Hop, detail string) Check {
	if check, ok := p.findHopFailure(hop); ok {
		return check
	}
	if p.proxy != nil {
		return newSkip("left to the proxy")
	}
	return newPass("%s", detail)
}

func (p *probe) checkTLS() Check {
	check, ok := p.findHopFailure(outbound.HopTLS)
	switch {
	case ok:
		return check
	case p.target.Scheme != "https":
		return newSkip("plain HTTP on loopback")
	case p.err != nil:
		return newFailure(p.err, "check the port, and whether a firewall or proxy cuts TLS connections to it")
	}
	leaf := p.response.TLS.PeerCertificates[0]
	return newPass("issued by %s, valid until %s", leaf.Issuer, leaf.NotAfter.Format(time.DateOnly))
}

func (p *probe) checkResponse() Check {
	if p.err != nil {
		return newFailure(p.err, "check that BMA_BASE_URL has the control plane's scheme and port")
	}
	return newPass("it answers")
}

func (p *probe) checkClock() Check {
	serverTime, err := http.ParseTime(p.response.Header.Get("Date"))
	if err != nil {
		return newSkip("the control plane sends no date")
	}
	skew := time.Since(serverTime).Abs().Truncate(time.Second)
	if skew > executor.MaxClockSkew {
		return newFailure(fmt.Errorf("%s from the control plane's", skew),
			"set this machine's clock, for example with `timedatectl set-ntp true`")
	}
	return newPass("within %s of the control plane's", skew+time.Second)
}

func checkToken(ctx context.Context, tokens *executor.Tokens) Check {
	token, err := tokens.Get(ctx)
	switch {
	case errors.Is(err, executor.ErrRefused):
		return newFailure(err, "make a new key or token at the control plane, and give it to the daemon")
	case err != nil:
		return newFailure(err, "check BMA_BASE_URL and the id; after an HTTP 5xx, try again later")
	}
	return newPass("issued to %s for %s", token.ExecutorID, token.Lifetime)
}
