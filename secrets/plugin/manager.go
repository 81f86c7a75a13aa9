package plugin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/executord/executord/secrets"
)

const programPrefix = "executord-secrets-"

var errClosed = errors.New("the secret plugins have been stopped")

// Config is the operator's configuration of one plugin. Every field is optional.
type Config struct {
	Path   string            // default: executord-secrets-SCHEME beside the running executable
	SHA256 string            // in hex; checked before each start
	Env    map[string]string // added to the plugin's environment
}

// Options configures a Manager.
type Options struct {
	Plugins map[string]Config // by scheme
	Log     *zap.Logger
}

// Manager owns one process for each scheme in use. It starts each at its first
// call, and again at the next call after a crash. It is safe for concurrent use.
type Manager struct {
	options Options
	ctx     context.Context // cancelling it kills every plugin process
	cancel  context.CancelFunc

	mu        sync.Mutex
	providers map[string]*provider
}

// NewManager returns a Manager. It starts no process.
func NewManager(options Options) *Manager {
	if options.Log == nil {
		options.Log = zap.NewNop()
	}
	ctx, cancel := context.WithCancel(context.Background())
	return &Manager{options: options, ctx: ctx, cancel: cancel, providers: map[string]*provider{}}
}

// Provider returns the provider for scheme, or an error with installation
// instructions. Pass this method to [secrets.NewResolver].
func (m *Manager) Provider(scheme string) (secrets.Provider, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		return nil, errClosed
	}
	if p, ok := m.providers[scheme]; ok {
		return p, nil
	}
	config, err := m.resolveConfig(scheme)
	if err != nil {
		return nil, err
	}
	p := newProvider(m.ctx, scheme, config, m.options.Log)
	m.providers[scheme] = p
	return p, nil
}

// Close stops every plugin and waits for it to exit. Calls in progress fail.
func (m *Manager) Close() {
	m.mu.Lock()
	m.cancel()
	providers := slices.Collect(maps.Values(m.providers))
	m.mu.Unlock()
	for _, p := range providers {
		p.close()
	}
}

// resolveConfig returns scheme's Config with an absolute Path. PATH is never searched:
// a plugin runs unconfined, and a server may have write access to a directory in PATH.
func (m *Manager) resolveConfig(scheme string) (Config, error) {
	if !secrets.IsValidScheme(scheme) {
		return Config{}, secrets.ErrUnknownScheme
	}
	config, isConfigured := m.options.Plugins[scheme]
	var err error
	if config.Path == "" {
		config.Path, err = os.Executable()
		config.Path = filepath.Join(filepath.Dir(config.Path), programPrefix+scheme)
	} else {
		config.Path, err = filepath.Abs(config.Path)
	}
	if err == nil {
		_, err = os.Stat(config.Path)
	}
	switch {
	case err == nil:
		return config, nil
	case isConfigured || scheme == "vault" || scheme == "aws":
		return Config{}, fmt.Errorf("the %s plugin is missing (%w): install it there, or set plugins.%s.path in the settings",
			scheme, err, scheme)
	}
	return Config{}, fmt.Errorf("%w: use env, file, dotenv, vault or aws, or install a plugin as %s",
		secrets.ErrUnknownScheme, config.Path)
}
