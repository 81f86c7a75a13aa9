package launch

import (
	"context"
	"maps"
	"net/url"
	"slices"

	"github.com/executord/executord/executor/host/settings"
	"github.com/executord/executord/secrets"
)

// ResolveHeaders validates an http entry against the settings, and returns its server policy's headers with
// their secrets resolved. An error's text becomes the server's failure reason.
func (r *Rules) ResolveHeaders(ctx context.Context, e *Entry, sessionEnv SessionEnv) (map[string]secrets.Value, error) {
	s, err := r.newServer(e, sessionEnv)
	if err != nil {
		return nil, err
	}
	headers := map[string]secrets.Value{}
	for _, name := range slices.Sorted(maps.Keys(s.serverPolicy.Headers)) {
		if headers[name], err = s.resolveHeader(ctx, name, s.serverPolicy.Headers[name]); err != nil {
			return nil, err
		}
	}
	return headers, nil
}

func (s *server) resolveHeader(ctx context.Context, name string, header settings.Header) (value secrets.Value, err error) {
	if header.Ref != nil {
		value, err = s.fetchSecret(ctx, name, *header.Ref)
	} else if !header.Value.IsZero() {
		value = header.Value
		s.sessionEnv.Redactor.Add(name, value)
	}
	return secrets.NewValue(header.Text + value.Reveal()), err
}

// stripCredentials removes the URL components that may contain tokens: userinfo, query, fragment and token-like path segments.
func stripCredentials(raw string) string {
	parsed, err := url.Parse(raw)
	if err != nil {
		return "…"
	}
	parsed.User, parsed.Fragment = nil, ""
	if parsed.RawQuery != "" {
		parsed.RawQuery = "…"
	}
	text := parsed.String()
	for _, token := range slices.Backward(secrets.FindURLTokens(text)) {
		text = text[:token.Start] + "…" + text[token.End:]
	}
	return text
}
