package fakeclaude

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Webhook is one event for a webhook endpoint.
type Webhook struct {
	ID, Type, ResourceID string
	Body                 []byte
}

type hooks struct {
	all           []Webhook
	endpoint      string
	deliveryCount func(Webhook) int
}

// Subscribe delivers subsequent webhooks to url, unordered. deliveryCount returns how often to deliver each:
// 0 drops it and 2 duplicates it. A delivery has three attempts, and a redirect ends the subscription.
func (s *Service) Subscribe(url string, deliveryCount func(Webhook) int) {
	s.mutate(func() { s.hooks.endpoint, s.hooks.deliveryCount = url, deliveryCount })
}

// Webhooks returns every webhook so far, delivered or not. Pass one to Post to simulate a late delivery.
func (s *Service) Webhooks() []Webhook {
	return readLocked(s, func() []Webhook { return slices.Clone(s.hooks.all) })
}

func (s *Service) publishWebhook(kind, resourceID string) {
	hook := Webhook{ID: s.newID("whe"), Type: kind, ResourceID: resourceID}
	resource, _, _ := strings.Cut(kind, ".")
	hook.Body = encodeJSON(Object{"type": "event", "id": hook.ID, "created_at": now(),
		"data": Object{"type": kind, "id": resourceID, resource + "_id": resourceID, "organization_id": "org_fake", "workspace_id": "wrkspc_fake"}})
	s.sentSamples[sample{"BetaWebhookEvent", string(hook.Body)}] = true
	s.hooks.all = append(s.hooks.all, hook)
	if url := s.hooks.endpoint; url != "" && s.ctx.Err() == nil {
		for range s.hooks.deliveryCount(hook) {
			s.goroutines.Go(func() { s.deliverWebhook(url, hook) })
		}
	}
}

func (s *Service) deliverWebhook(url string, hook Webhook) {
	for range 3 {
		switch status, _ := s.Post(url, hook.Sign(time.Now()), hook.Body); status / 100 { // no reply is status 0
		case 2:
			return
		case 3:
			s.Subscribe("", nil)
			return
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-s.ctx.Done():
		}
	}
}

// Sign returns the signed headers for a delivery at signedAt.
func (w Webhook) Sign(signedAt time.Time) http.Header {
	key, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(SigningKey, "whsec_")) // a constant
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%s.%d.%s", w.ID, signedAt.Unix(), w.Body)
	return http.Header{"Content-Type": {"application/json"}, "Webhook-Id": {w.ID}, "Webhook-Timestamp": {fmt.Sprint(signedAt.Unix())},
		"Webhook-Signature": {"v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))}}
}

// Post makes one attempt at a delivery, following no redirect.
func (s *Service) Post(url string, header http.Header, body []byte) (status int, err error) {
	req, err := http.NewRequestWithContext(s.ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	req.Header = header
	res, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return 0, err
	}
	return res.StatusCode, res.Body.Close()
}
