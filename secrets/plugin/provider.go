package plugin

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"go.uber.org/zap"

	"github.com/executord/executord/secrets"
)

const (
	callTimeout = 30 * time.Second
	// hangGrace is how long after its deadline a plugin may take to return an error.
	hangGrace     = 2 * time.Second
	maxErrorBytes = 1000
	// maxRecentValues bounds the masked values per reference, since a token set is rotated indefinitely.
	maxRecentValues = 4
)

// provider is the daemon's client for one plugin, across restarts of its process.
type provider struct {
	managerCtx context.Context
	scheme     string
	config     Config            // Env is the complete environment
	redactor   *secrets.Redactor // masks the plugin's credentials and recentValues
	log        *zap.Logger

	semaphore chan struct{} // guards current; unlike a mutex, waiting for it can be cancelled
	current   *process

	mu           sync.Mutex
	recentValues map[secrets.Ref][]secrets.Value // oldest first
}

func newProvider(managerCtx context.Context, scheme string, config Config, log *zap.Logger) *provider {
	config.Env = buildEnv(scheme, config.Env)
	redactor := secrets.NewRedactor()
	for name, value := range config.Env {
		if secrets.IsCredentialName(name) {
			redactor.Add(name, secrets.NewValue(value))
		}
		redactor.AddURLPassword(name, value)
	}
	return &provider{
		managerCtx: managerCtx, scheme: scheme, config: config, redactor: redactor,
		log: log.With(zap.String("plugin", scheme)), semaphore: make(chan struct{}, 1), recentValues: map[secrets.Ref][]secrets.Value{},
	}
}

func (p *provider) Get(ctx context.Context, ref secrets.Ref) (secrets.Value, error) {
	text, err := p.call(ctx, request{Scheme: ref.Scheme, Path: ref.Path, Key: ref.Key})
	value := secrets.NewValue(text)
	p.registerSecret(ref, value)
	return value, err
}

func (p *provider) Put(ctx context.Context, ref secrets.Ref, value secrets.Value) error {
	p.registerSecret(ref, value)
	_, err := p.call(ctx, request{Put: true, Scheme: ref.Scheme, Path: ref.Path, Key: ref.Key, Value: value.Reveal()})
	return err
}

func (p *provider) registerSecret(ref secrets.Ref, value secrets.Value) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.redactor.Add(ref.String(), value)
	recentValues := append(slices.DeleteFunc(p.recentValues[ref], value.Equal), value)
	if len(recentValues) > maxRecentValues {
		p.redactor.Remove(recentValues[0])
		recentValues = recentValues[1:]
	}
	p.recentValues[ref] = recentValues
}

// call retries once with a new process if the first one crashes. Get and Put are idempotent.
func (p *provider) call(ctx context.Context, req request) (string, error) {
	req.Timeout = callTimeout
	for retried := false; ; retried = true {
		proc, err := p.ensureProcess(ctx)
		if err != nil {
			return "", err
		}
		callCtx, cancel := context.WithTimeout(ctx, callTimeout+hangGrace)
		res, err := proc.call(callCtx, req)
		timedOut := callCtx.Err() != nil
		cancel()
		switch {
		case err == nil && res.Failed:
			return "", &providerError{p.sanitizeText(res.Error), res.NotFound, res.ReadOnly}
		case err == nil:
			return res.Value, nil
		case ctx.Err() != nil:
			return "", ctx.Err()
		}
		exitDescription := p.sanitizeText(proc.stop())
		switch {
		case p.managerCtx.Err() != nil:
			return "", errClosed
		case timedOut:
			return "", fmt.Errorf("the %s plugin did not respond within %s and was stopped", p.scheme, callTimeout)
		case retried:
			return "", fmt.Errorf("the %s plugin crashed twice: %s", p.scheme, exitDescription)
		}
		p.log.Warn("secret plugin crashed; starting it again", zap.String("reason", exitDescription))
	}
}

// ensureProcess returns the running plugin process, and starts one if there is none.
func (p *provider) ensureProcess(ctx context.Context) (*process, error) {
	select {
	case p.semaphore <- struct{}{}:
		defer func() { <-p.semaphore }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case p.managerCtx.Err() != nil:
		return nil, errClosed
	case p.current != nil && p.current.ctx.Err() == nil:
		return p.current, nil
	case p.current != nil:
		p.current.stop()
	}
	p.current = newProcess(p.managerCtx, p.redactor, p.log)
	if err := p.current.start(ctx, p.config); err != nil {
		exitDescription := p.current.stop()
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return nil, fmt.Errorf("start the %s plugin %s: %s", p.scheme, p.config.Path, p.sanitizeText(err.Error()+" "+exitDescription))
	}
	p.log.Debug("secret plugin started", zap.String("path", p.config.Path))
	return p.current, nil
}

func (p *provider) close() {
	p.semaphore <- struct{}{}
	defer func() { <-p.semaphore }()
	if p.current != nil {
		p.current.stop()
	}
}

// sanitizeText prepares plugin output for an error message: masked, on one line, and truncated.
func (p *provider) sanitizeText(text string) string {
	fields := strings.FieldsFunc(p.redactor.String(text), func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	text = strings.Join(fields, " ")
	if len(text) > maxErrorBytes {
		return strings.ToValidUTF8(text[:maxErrorBytes], "") + "..."
	}
	return text
}
