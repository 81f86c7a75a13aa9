package host

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/executord/executord/executor/host/internal/launch"
	"github.com/executord/executord/mcpbridge/config"
	"github.com/executord/executord/secrets"
)

// Entry is the definition of one server, as assigned by a control plane.
type Entry = launch.Entry

// The values of Entry.Type.
const (
	TypeStdio = launch.TypeStdio
	TypeHTTP  = launch.TypeHTTP
)

// ResolveLocalEntry converts a config's server to an Entry, and fetches the secrets that it references by id
// through m's settings. Any error is stored in Entry.Invalid.
func ResolveLocalEntry(ctx context.Context, server config.Server, m *Machine) Entry {
	if remote := server.Remote; remote != nil {
		return Entry{Key: server.Key, Type: TypeHTTP, URL: remote.URL, StartTimeout: remote.StartTimeout, Invalid: server.Problem}
	}
	stdio := server.Stdio
	entry := Entry{
		Key: server.Key, Type: TypeStdio, Command: stdio.Command, Args: stdio.Args, Dir: stdio.Dir, Env: stdio.Env,
		SecretEnv: map[string]secrets.Value{}, StartTimeout: stdio.StartTimeout, SHA256: stdio.SHA256, Invalid: server.Problem,
	}
	for _, name := range slices.Sorted(maps.Keys(stdio.SecretEnv)) {
		if entry.Invalid != nil {
			break
		}
		value, err := m.resolveConfigSecret(ctx, stdio.SecretEnv[name])
		if err != nil {
			entry.Invalid = fmt.Errorf("get the secret for %s: %w", name, err)
		}
		entry.SecretEnv[name] = value
	}
	return entry
}

func (m *Machine) resolveConfigSecret(ctx context.Context, secret config.Secret) (secrets.Value, error) {
	if secret.ID == "" {
		return secret.Value, nil
	}
	ref, err := m.Settings().SecretRef(secret.ID)
	if err != nil {
		return secrets.Value{}, err
	}
	return m.Secrets().Get(ctx, ref)
}
