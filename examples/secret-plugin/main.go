// Command secret-plugin is a complete secret plugin. It serves systemd's
// credentials: creds:NAME is the file NAME in the directory CREDS_DIR.
//
//	go build -o bin/executord-secrets-creds ./examples/secret-plugin
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/executord/executord/secrets"
	"github.com/executord/executord/secrets/plugin"
)

func main() { plugin.Serve(credentialsProvider{}) }

type credentialsProvider struct{}

func (credentialsProvider) Get(_ context.Context, ref secrets.Ref) (secrets.Value, error) {
	// The daemon passes on the variables that are prefixed with the scheme.
	dir, err := os.OpenRoot(os.Getenv("CREDS_DIR"))
	if err != nil {
		return secrets.Value{}, fmt.Errorf("set CREDS_DIR to the credentials directory: %w", err)
	}
	defer dir.Close()
	data, err := dir.ReadFile(ref.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return secrets.Value{}, fmt.Errorf("%w: add LoadCredential=%s to the unit", secrets.ErrNotFound, ref.Path)
	}
	return secrets.NewValue(string(data)), err
}

func (credentialsProvider) Put(context.Context, secrets.Ref, secrets.Value) error {
	return fmt.Errorf("systemd's credentials are %w", secrets.ErrReadOnly)
}
