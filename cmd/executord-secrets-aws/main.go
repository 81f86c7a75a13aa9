// Command executord-secrets-aws is the plugin behind aws:ID#KEY references, for
// AWS Secrets Manager. executord starts it when it needs one.
package main

import (
	"github.com/executord/executord/secrets/aws"
	"github.com/executord/executord/secrets/plugin"
)

func main() { plugin.Serve(&aws.Provider{}) }
