package executor

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/executord/executord/executor/host/tools"
	"github.com/executord/executord/executor/internal/builtinrpc"
	"github.com/executord/executord/executor/outbound"
	"github.com/executord/executord/proto"
)

const (
	uploadTimeout = time.Minute
	// maxUploadResponseBytes bounds the artifact metadata, which is copied into the tool result's frame.
	maxUploadResponseBytes = 2 << 10
)

// artifactUploader posts attachments to the environment's artifacts endpoint.
type artifactUploader struct{ tokens *Tokens }

// newUploader returns nil in machine scope, which has no artifacts endpoint.
func newUploader(tokens *Tokens) builtinrpc.Uploader {
	if tokens.identity.EnvironmentID == "" {
		return nil
	}
	return artifactUploader{tokens}
}

// Upload does not retry: after a failure the tool result still has the head and tail of the output,
// and the error.
func (u artifactUploader) Upload(ctx context.Context, sessionID string, attachment tools.Attachment) (artifact proto.Artifact, err error) {
	ctx, cancel := context.WithTimeout(ctx, uploadTimeout)
	defer cancel()
	request, err := u.newRequest(ctx, sessionID, attachment)
	if err != nil {
		return artifact, err
	}
	response, err := u.tokens.client.Do(request)
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return artifact, urlErr.Err
	} else if err != nil {
		return artifact, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusCreated {
		// Only the text is returned, so that a failed upload never matches ErrRefused.
		return artifact, errors.New(u.tokens.newStatusError(response).Error())
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxUploadResponseBytes))
	if err == nil && (proto.Decode(body, &artifact) != nil || artifact.ArtifactID == "") {
		err = errors.New("the control plane's response has no artifact_id")
	}
	return artifact, err
}

func (u artifactUploader) newRequest(ctx context.Context, sessionID string, attachment tools.Attachment) (*http.Request, error) {
	size := attachment.Body.Size()
	getBody := func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(attachment.Body, 0, size)), nil }
	digest := sha256.New()
	if _, err := io.Copy(digest, attachment.Body); err != nil {
		return nil, err
	}
	token, err := u.tokens.Get(ctx)
	if err != nil {
		return nil, err
	}
	uploadURL := strings.TrimSuffix(u.tokens.tokenURL(), "token") + "artifacts"
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, uploadURL, io.NewSectionReader(attachment.Body, 0, size))
	if err != nil {
		return nil, err
	}
	request.ContentLength, request.GetBody, request.Header = size, getBody, outbound.NewBearerHeader(token.Value)
	request.Header["Idempotency-Key"] = nil // not sent; makes net/http retry if a pooled connection was closed
	request.Header.Set("Content-Type", attachment.MIME)
	request.Header.Set(proto.HeaderSessionID, sessionID)
	request.Header.Set(proto.HeaderArtifactDigest, fmt.Sprintf("sha256:%x", digest.Sum(nil)))
	request.Header.Set(proto.HeaderArtifactName, url.PathEscape(attachment.Name))
	return request, nil
}
