package app

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/urfave/cli/v3"
)

// version is set by the linker in packaged builds. Machine scope accepts only MAJOR.MINOR.PATCH or this default.
var version = "0.0.0-dev"

// Version returns the release that this binary was built as.
func Version() string { return version }

// NewVersionCommand returns the version subcommand.
func NewVersionCommand() *cli.Command {
	return &cli.Command{
		Name:   "version",
		Usage:  "print the release, and what it was built from",
		Flags:  []cli.Flag{&cli.BoolFlag{Name: "json", Usage: "print it as JSON"}},
		Action: printVersion,
	}
}

func printVersion(_ context.Context, c *cli.Command) error {
	build := struct {
		Version       string `json:"version"`
		ModuleVersion string `json:"source"` // the module's version, which names the commit
		Go            string `json:"go"`
		Platform      string `json:"platform"`
	}{Version(), "(devel)", runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		build.ModuleVersion = info.Main.Version
	}
	if c.Bool("json") {
		return json.NewEncoder(os.Stdout).Encode(build)
	}
	_, err := fmt.Printf("%s %s (source %s, %s, %s)\n", c.Root().Name, build.Version, build.ModuleVersion, build.Go, build.Platform)
	return err
}
