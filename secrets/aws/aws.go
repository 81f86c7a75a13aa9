// Package aws reads and writes secrets in AWS Secrets Manager. Only its plugin
// binary may link it.
package aws

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager/types"
	"github.com/aws/smithy-go"

	"github.com/executord/executord/secrets"
)

// configLifetime bounds how long stale credentials are used after they were renewed
// on disk. The SDK reads its files only once.
const configLifetime = time.Minute

// Provider serves aws:ID, a whole secret, and aws:ID#KEY, one member of a JSON
// secret. ID is a name or an ARN. The zero Provider is ready for use.
type Provider struct {
	writeMu sync.Mutex // serializes Put, which is a read-modify-write for a member

	mu       sync.Mutex // guards the fields below
	client   *secretsmanager.Client
	loadedAt time.Time
}

// Get returns the current version. A member that is not a string is returned as JSON.
func (p *Provider) Get(ctx context.Context, ref secrets.Ref) (secrets.Value, error) {
	text, err := p.readSecret(ctx, ref.Path)
	if err != nil || ref.Key == "" {
		return secrets.NewValue(text), err
	}
	members, err := parseMembers(text)
	if err != nil {
		return secrets.Value{}, err
	}
	raw, ok := members[ref.Key]
	if !ok {
		return secrets.Value{}, fmt.Errorf("%w: the secret has no key %q", secrets.ErrNotFound, ref.Key)
	}
	var member string
	if json.Unmarshal(raw, &member) != nil {
		member = string(raw)
	}
	return secrets.NewValue(member), nil
}

// Put adds a version, or creates the secret.
func (p *Provider) Put(ctx context.Context, ref secrets.Ref, value secrets.Value) (err error) {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	text := value.Reveal()
	if ref.Key != "" {
		if text, err = p.buildUpdatedObject(ctx, ref, text); err != nil {
			return err
		}
	}
	return p.runOperation(ctx, ref.Path, func(client *secretsmanager.Client, region func(*secretsmanager.Options)) error {
		_, err := client.PutSecretValue(ctx, &secretsmanager.PutSecretValueInput{SecretId: &ref.Path, SecretString: &text}, region)
		if isNotFound(err) && !arn.IsARN(ref.Path) {
			_, err = client.CreateSecret(ctx, &secretsmanager.CreateSecretInput{Name: &ref.Path, SecretString: &text}, region)
		}
		return err
	})
}

func (p *Provider) buildUpdatedObject(ctx context.Context, ref secrets.Ref, value string) (string, error) {
	text, err := p.readSecret(ctx, ref.Path)
	if errors.Is(err, secrets.ErrNotFound) {
		text = "{}"
	} else if err != nil {
		return "", err
	}
	members, err := parseMembers(text)
	if err != nil {
		return "", err
	}
	members[ref.Key], err = json.Marshal(value)
	if err != nil {
		return "", err
	}
	encoded, err := json.Marshal(members)
	return string(encoded), err
}

// parseMembers drops the decoder's error, which quotes the text.
func parseMembers(text string) (members map[string]json.RawMessage, err error) {
	if json.Unmarshal([]byte(text), &members) != nil || members == nil {
		return nil, errors.New("the secret is not a JSON object: leave #KEY out to use the whole of it")
	}
	return members, nil
}

func (p *Provider) readSecret(ctx context.Context, id string) (text string, err error) {
	err = p.runOperation(ctx, id, func(client *secretsmanager.Client, region func(*secretsmanager.Options)) error {
		out, err := client.GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: &id}, region)
		if err != nil {
			return err
		}
		text = string(out.SecretBinary)
		if out.SecretString != nil {
			text = *out.SecretString
		}
		return nil
	})
	return text, err
}

// operation sends one or two requests to AWS, and must pass the region option to each.
type operation func(client *secretsmanager.Client, region func(*secretsmanager.Options)) error

// runOperation runs op in the secret's region. If op fails with a cached
// client, it reloads the credentials and retries once.
func (p *Provider) runOperation(ctx context.Context, id string, op operation) error {
	startTime := time.Now()
	notBefore := startTime.Add(-configLifetime)
	for {
		client, loadedAt, err := p.loadClient(ctx, notBefore)
		if err != nil {
			return fmt.Errorf("load the AWS configuration: %w", err)
		}
		err = runInRegion(client, id, op)
		if err == nil || errors.Is(err, secrets.ErrNotFound) || !loadedAt.Before(startTime) {
			return err
		}
		notBefore = startTime
	}
}

func runInRegion(client *secretsmanager.Client, id string, op operation) error {
	region := client.Options().Region
	if name, err := arn.Parse(id); err == nil {
		region = name.Region
	}
	if region == "" {
		return errors.New("set AWS_REGION where executord is started, or name the secret by its ARN")
	}
	return describeError(op(client, func(o *secretsmanager.Options) { o.Region = region }), region)
}

func (p *Provider) loadClient(ctx context.Context, notBefore time.Time) (*secretsmanager.Client, time.Time, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.loadedAt.Before(notBefore) {
		awsConfig, err := config.LoadDefaultConfig(ctx)
		if err != nil {
			return nil, time.Time{}, err
		}
		p.client, p.loadedAt = secretsmanager.NewFromConfig(awsConfig), time.Now()
	}
	return p.client, p.loadedAt, nil
}

func isNotFound(err error) bool {
	_, ok := errors.AsType[*types.ResourceNotFoundException](err)
	return ok
}

func describeError(err error, region string) error {
	apiErr, ok := errors.AsType[smithy.APIError](err)
	switch {
	case err == nil:
		return nil
	case isNotFound(err):
		return fmt.Errorf("%w in region %s: check the name and AWS_REGION", secrets.ErrNotFound, region)
	case !ok:
		return fmt.Errorf("%w: check the AWS credentials and the network", err)
	case apiErr.ErrorCode() == "ValidationException": // its message may quote the value
		return errors.New("AWS rejected the request as invalid: check the secret's name, and that its value is at most 64 KiB")
	case apiErr.ErrorCode() == "LimitExceededException":
		return fmt.Errorf("AWS returned LimitExceededException (%s): a secret that is written more often than every 10 minutes "+
			"runs out of versions, so keep such a token set in a file or in Vault", apiErr.ErrorMessage())
	}
	return fmt.Errorf("AWS returned %s: %s", apiErr.ErrorCode(), apiErr.ErrorMessage())
}
