package executor

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/executord/executord/executor/internal/controlconn"
)

// The errors that Run can fail with.
var (
	// ErrRefused is an HTTP 401 or 403 that clock skew does not explain.
	ErrRefused = controlconn.ErrRefused
	// ErrEvicted is a WebSocket close with code 4003 or 4004.
	ErrEvicted = controlconn.ErrEvicted
)

const (
	// MaxClockSkew is the offset from the control plane's clock above which an HTTP 401 or 403 is
	// attributed to the local clock instead of the credential.
	MaxClockSkew         = 5 * time.Minute
	maxBodyExcerptLength = 200
)

// newStatusError converts an HTTP error response to an error with a masked body excerpt and a hint.
func (t *Tokens) newStatusError(response *http.Response) error {
	now := t.clock()
	status := fmt.Sprintf("HTTP %d", response.StatusCode)
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxTokenResponseBytes)) // the status code suffices if this fails
	if text := strings.TrimSpace(t.redactor.String(string(body))); text != "" {
		status += fmt.Sprintf(" %.*q", maxBodyExcerptLength, text)
	}
	switch code := response.StatusCode; {
	case code == http.StatusUnauthorized, code == http.StatusForbidden:
		serverTime, err := http.ParseTime(response.Header.Get("Date"))
		if skew := now.Sub(serverTime).Abs(); err == nil && skew > MaxClockSkew {
			return fmt.Errorf("%s; this machine's clock looks wrong: it is %s from the control plane's", status, skew.Round(time.Second))
		}
		return fmt.Errorf("%w: %s; check that it is current, and belongs to this environment or machine", ErrRefused, status)
	case code == http.StatusNotFound:
		return fmt.Errorf("%s; check the base URL, and that the credential belongs to this environment or machine id", status)
	case code/100 == 3:
		return fmt.Errorf("HTTP %d: credentials do not follow a redirect; set the base URL to the final address", code)
	}
	return errors.New(status)
}
