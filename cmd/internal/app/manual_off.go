//go:build !manual

package app

import "github.com/urfave/cli/v3"

func addManual(*cli.Command) {}
