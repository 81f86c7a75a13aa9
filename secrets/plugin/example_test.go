package plugin_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/executord/executord/secrets"
	"github.com/executord/executord/secrets/plugin"
)

// greeter is a provider that derives each secret from its path.
type greeter struct{}

func (greeter) Get(_ context.Context, ref secrets.Ref) (secrets.Value, error) {
	return secrets.NewValue("hello, " + ref.Path), nil
}

func (greeter) Put(context.Context, secrets.Ref, secrets.Value) error { return secrets.ErrReadOnly }

// A plugin's main function only calls plugin.Serve(greeter{}). Here the test
// binary is also the plugin: it makes that call when TEST_PLUGIN_ROLE is "greeter".
func Example() {
	executablePath, err := os.Executable()
	if err != nil {
		log.Fatal(err)
	}
	manager := plugin.NewManager(plugin.Options{Plugins: map[string]plugin.Config{
		"greet": {Path: executablePath, Env: map[string]string{"TEST_PLUGIN_ROLE": "greeter"}},
	}})
	defer manager.Close()

	resolver := secrets.NewResolver(manager.Provider)
	value, err := resolver.Get(context.Background(), secrets.Ref{Scheme: "greet", Path: "world"})
	fmt.Println(value, err)
	fmt.Println(value.Reveal())
	// Output:
	// [redacted] <nil>
	// hello, world
}
