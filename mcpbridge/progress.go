package mcpbridge

import (
	"bytes"
	"crypto/rand"
	"encoding/json/jsontext"
	"strings"

	"github.com/executord/executord/proto/envelope"
	"github.com/executord/executord/proto/mcp"
)

// progressTokens keeps the progress tokens of one process's successive channels apart. A client numbers
// its tokens from the start on each channel, and a server may ignore the cancellation of an old request.
//
// Tokens pass unchanged until a channel that used one is lost. From then on, each token is sent with a
// prefix that is unique to its channel, so no state is kept per token.
type progressTokens struct {
	isUsed bool   // a request may have had a token
	prefix string // empty while tokens pass unchanged
}

// invalidate makes restoreToken reject every token that was sent so far.
func (p *progressTokens) invalidate() {
	if p.isUsed {
		p.prefix = "executord-" + rand.Text()[:8] + "-"
	}
}

// prefixToken returns the request msg with its wire token. If that changes msg, it updates m to match.
func (p *progressTokens) prefixToken(msg []byte, m *envelope.Message) []byte {
	if p.prefix == "" {
		p.isUsed = p.isUsed || bytes.Contains(m.Params, []byte(mcp.MetaProgressToken))
		return msg
	}
	span := m.FindParam("_meta", mcp.MetaProgressToken)
	if span.IsZero() || string(span.Slice(msg)) == "null" {
		return msg
	}
	msg = envelope.Splice(msg, span, envelope.Quote(p.prefix+string(span.Slice(msg))))
	*m, _ = envelope.Scan(msg) // replacing one value with a string preserves JSON validity
	return msg
}

// restoreToken returns the progress notification msg with the caller's token, or nil if its token is
// not from the current channel. p.prefix must be set.
func (p *progressTokens) restoreToken(msg []byte, m *envelope.Message) []byte {
	span := m.FindParam(mcp.MetaProgressToken)
	token, isCurrent := strings.CutPrefix(envelope.Text(span.Slice(msg)), p.prefix)
	if !isCurrent || !jsontext.Value(token).IsValid() || strings.ContainsAny(token, "\r\n") {
		return nil
	}
	return envelope.Splice(msg, span, []byte(token))
}
