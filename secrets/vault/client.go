package vault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/hashicorp/vault/api"

	"github.com/executord/executord/secrets"
)

func newClient() (*api.Client, error) {
	if !hasAddress() && os.Getenv("BAO_ADDR") != "" {
		// BAO_* applies only without a Vault address, so that one server's token is never sent to the other.
		if err := copyOpenBaoVariables(); err != nil {
			return nil, err
		}
	}
	if !hasAddress() {
		return nil, errors.New("set VAULT_ADDR or BAO_ADDR where executord is started, or under plugins.vault.env in the settings")
	}
	client, err := api.NewClient(nil)
	if err != nil {
		return nil, err
	}
	// With VAULT_WRAP_TTL set, every response would contain a wrapping token instead of the data.
	client.SetWrappingLookupFunc(func(_, _ string) string { return "" })
	return client, nil
}

func hasAddress() bool {
	return os.Getenv(api.EnvVaultAddress) != "" || os.Getenv(api.EnvVaultAgentAddr) != ""
}

func copyOpenBaoVariables() error {
	err := os.Unsetenv(api.EnvVaultToken)
	for _, entry := range os.Environ() {
		if rest, ok := strings.CutPrefix(entry, "BAO_"); ok {
			name, value, _ := strings.Cut(rest, "=")
			err = errors.Join(err, os.Setenv("VAULT_"+name, value))
		}
	}
	return err
}

// applyToken sets client's token. It rereads a token file on each call, since Vault Agent and "vault login" replace it.
func applyToken(ctx context.Context, client *api.Client) (*api.Client, error) {
	file := os.Getenv("VAULT_TOKEN_FILE")
	if file == "" && os.Getenv(api.EnvVaultToken) != "" {
		return client, nil
	}
	token, err := secrets.NewResolver(nil).Get(ctx, secrets.Ref{Scheme: secrets.SchemeFile, Path: cmp.Or(file, "~/.vault-token")})
	if err != nil && (file != "" || !errors.Is(err, secrets.ErrNotFound)) {
		return nil, fmt.Errorf("get the Vault token: %s", err.Error()) // not wrapped: ErrNotFound would refer to the requested secret
	}
	// If the token is empty, a Vault Proxy at the address may add one.
	client.SetToken(strings.TrimSpace(token.Reveal()))
	return client, nil
}
