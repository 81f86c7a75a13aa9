package remote_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/executord/executord/mcpbridge/config"
)

// isSignedBy verifies the signature of r with the AWS SDK's signer, an independent implementation.
func isSignedBy(r *http.Request, keys aws.Credentials) bool {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	_, signedHeaders, _ := strings.Cut(r.Header.Get("Authorization"), "SignedHeaders=")
	signedHeaders, _, _ = strings.Cut(signedHeaders, ",")
	reference, _ := http.NewRequest(r.Method, "http://"+r.Host+r.RequestURI, nil)
	for name := range strings.SplitSeq(signedHeaders, ";") {
		if name != "host" {
			reference.Header.Set(name, r.Header.Get(name))
		}
	}
	signingTime, _ := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	err := v4.NewSigner().SignHTTP(r.Context(), keys, reference, fmt.Sprintf("%x", sha256.Sum256(body)), "execute-api", "eu-west-1", signingTime)
	return err == nil && reference.Header.Get("Authorization") == r.Header.Get("Authorization")
}

func TestSigV4UsesCurrentCredentials(t *testing.T) {
	var validKeys atomic.Pointer[aws.Credentials]
	issueCredentials := func(n int) string {
		keys := aws.Credentials{
			AccessKeyID: fmt.Sprint("KEYID", n), SecretAccessKey: fmt.Sprint("signing-key-", n), SessionToken: fmt.Sprint("session-token-", n),
		}
		validKeys.Store(&keys)
		return fmt.Sprintf(`{"kind":"aws_credentials","access_key_id":%q,"secret_access_key":%q,"session_token":%q}`,
			keys.AccessKeyID, keys.SecretAccessKey, keys.SessionToken)
	}
	url := startAuthServer(t, 403, func(r *http.Request) bool { return isSignedBy(r, *validKeys.Load()) })
	for _, suffix := range []string{"", "/runtimes/arn%3Aaws%2Fx/invocations?qualifier=DEFAULT&a=b%20c"} {
		f := newFixture(t, url+suffix, &config.Auth{Type: config.AuthSigV4, Service: "execute-api", Region: "eu-west-1"})
		f.writeSecret(issueCredentials(1))
		c := f.newClient()
		f.assertCallSucceeds(c)
		rotatedSecret := issueCredentials(2)
		if reason := f.assertCallFails(c, "authentication failed", "may have expired"); strings.Contains(reason, "session-token-") {
			t.Errorf("the token is in %q", reason)
		}
		f.writeSecret(rotatedSecret)
		f.assertCallSucceeds(c)

		f.writeSecret(`{"access_key_id":"a","secret_access_key":"b","role_arn":"arn:aws:iam::1:role/r"}`)
		f.assertCallFails(c, "does not assume roles")
		f.writeSecret("not JSON")
		f.assertCallFails(c, "must be a JSON object of kind aws_credentials")
	}
}
