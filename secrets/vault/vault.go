// Package vault reads and writes secrets in the KV engines, versions 1 and 2, of
// Vault and OpenBao. Only its plugin binary may link it.
package vault

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync"

	"github.com/hashicorp/vault/api"

	"github.com/executord/executord/secrets"
)

const maxWriteAttempts = 5

// Provider serves vault:PATH#KEY, with PATH as "vault kv get" takes it.
type Provider struct {
	getClient func() (*api.Client, error)
	writeMu   sync.Mutex // serializes Put, which is a read-modify-write
}

// New returns a Provider that reads its environment at first use.
func New() *Provider { return &Provider{getClient: sync.OnceValues(newClient)} }

// record is one KV entry.
type record struct {
	client      *api.Client
	path        string // in the HTTP API
	isVersioned bool   // KV version 2

	fields  map[string]any // nil when there is no such entry
	version any
}

// Get returns one field. A field that is not a string is returned as JSON.
func (p *Provider) Get(ctx context.Context, ref secrets.Ref) (secrets.Value, error) {
	r, err := p.resolveRecord(ctx, ref)
	if err == nil {
		err = r.read(ctx)
	}
	if err != nil {
		return secrets.Value{}, describeError(err)
	}
	if r.fields == nil {
		return secrets.Value{}, fmt.Errorf(`%w: write the path as "vault kv get" takes it, with no data/ after the mount`, secrets.ErrNotFound)
	}
	switch field := r.fields[ref.Key].(type) {
	case nil:
		return secrets.Value{}, fmt.Errorf("%w: the entry has no field %q", secrets.ErrNotFound, ref.Key)
	case string:
		return secrets.NewValue(field), nil
	default:
		text, err := json.Marshal(field)
		return secrets.NewValue(string(text)), err
	}
}

// Put sets one field and preserves the others.
func (p *Provider) Put(ctx context.Context, ref secrets.Ref, value secrets.Value) error {
	r, err := p.resolveRecord(ctx, ref)
	if err != nil {
		return describeError(err)
	}
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	for range maxWriteAttempts {
		if err = r.read(ctx); err != nil {
			break
		}
		if err = r.write(ctx, ref.Key, value); !isConflict(err) {
			break
		}
	}
	return describeError(err)
}

// resolveRecord looks up the mount of ref.Path, as the vault command does. Any token
// with a capability on the path may do that lookup.
func (p *Provider) resolveRecord(ctx context.Context, ref secrets.Ref) (*record, error) {
	if ref.Key == "" {
		return nil, errors.New("name the field too, as in vault:secret/notes#token")
	}
	client, err := p.getClient()
	if err == nil {
		client, err = applyToken(ctx, client)
	}
	if err != nil {
		return nil, err
	}
	name := path.Clean("/" + ref.Path)[1:]
	mount, err := client.Logical().ReadWithContext(ctx, "sys/internal/ui/mounts/"+name)
	if err != nil {
		return nil, err
	}
	if mount == nil || mount.Data["type"] != "kv" && mount.Data["type"] != "generic" {
		return nil, errors.New(`the path is not in a KV engine: "vault secrets list" shows the mounts`)
	}
	if options, _ := mount.Data["options"].(map[string]any); options["version"] != "2" {
		return &record{client: client, path: name}, nil
	}
	prefix, _ := mount.Data["path"].(string)
	return &record{client: client, path: buildDataPath(prefix, name), isVersioned: true}, nil
}

// buildDataPath inserts "data/" after the mount in name. mount may start with
// namespaces that name omits.
func buildDataPath(mount, name string) string {
	for !strings.HasPrefix(name+"/", mount) {
		_, mount, _ = strings.Cut(mount, "/")
	}
	return path.Join(mount, "data", (name + "/")[len(mount):])
}

func (r *record) read(ctx context.Context) error {
	r.fields, r.version = nil, 0
	entry, err := r.client.Logical().ReadWithContext(ctx, r.path)
	if err != nil || entry == nil {
		return err
	}
	if !r.isVersioned {
		r.fields = entry.Data
		return nil
	}
	// A deleted entry has a version and no data.
	r.fields, _ = entry.Data["data"].(map[string]any)
	if metadata, ok := entry.Data["metadata"].(map[string]any); ok {
		r.version = metadata["version"]
	}
	return nil
}

// write sets one field. In KV version 2 it fails if the record was modified since read.
func (r *record) write(ctx context.Context, key string, value secrets.Value) error {
	body := map[string]any{}
	maps.Copy(body, r.fields)
	body[key] = value.Reveal()
	if r.isVersioned {
		body = map[string]any{"data": body, "options": map[string]any{"cas": r.version}}
	}
	_, err := r.client.Logical().WriteWithContext(ctx, r.path, body)
	return err
}

// isConflict matches the error text, because Vault has no code for a failed check-and-set.
func isConflict(err error) bool {
	responseErr, ok := errors.AsType[*api.ResponseError](err)
	return ok && responseErr.StatusCode == http.StatusBadRequest && strings.Contains(responseErr.Error(), "check-and-set")
}

// describeError shortens a client error and adds a remedy.
func describeError(err error) error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("cannot reach Vault (%w): check VAULT_ADDR and VAULT_CACERT", urlErr.Err)
	}
	responseErr, ok := errors.AsType[*api.ResponseError](err)
	switch {
	case !ok:
		return err
	case responseErr.RawError: // a proxy's error page, which may echo the request
		return fmt.Errorf("HTTP %d with a body that is not a Vault response: check VAULT_ADDR and the proxy", responseErr.StatusCode)
	case responseErr.StatusCode == http.StatusForbidden:
		return errors.New("permission denied by Vault: check that VAULT_TOKEN or VAULT_TOKEN_FILE gives a valid token, " +
			"that the mount exists, and that a policy covers the path")
	}
	return fmt.Errorf("HTTP %d from Vault: %s", responseErr.StatusCode, strings.Join(responseErr.Errors, "; "))
}
