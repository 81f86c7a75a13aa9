//go:build manual

package app

import (
	"context"
	"fmt"

	docs "github.com/urfave/cli-docs/v3"
	"github.com/urfave/cli/v3"
)

// addManual adds the command that prints a man page. Only `make package` builds with it, and does not ship that build.
func addManual(root *cli.Command) {
	root.Commands = append(root.Commands, &cli.Command{Name: "man", Hidden: true, Action: func(context.Context, *cli.Command) error {
		page, err := docs.ToManWithSection(root, 1)
		if err == nil {
			_, err = fmt.Print(page)
		}
		return err
	}})
}
