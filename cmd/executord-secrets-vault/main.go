// Command executord-secrets-vault is the plugin behind vault:PATH#KEY references,
// for Vault and OpenBao. executord starts it when it needs one.
package main

import (
	"github.com/executord/executord/secrets/plugin"
	"github.com/executord/executord/secrets/vault"
)

func main() { plugin.Serve(vault.New()) }
