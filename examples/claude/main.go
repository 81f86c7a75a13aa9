// Claude runs a command against a fake Claude Managed Agents service, so that executord-claude can be
// tried with no account. Run it inside this repository, with go on PATH:
//
//	bin/example-claude sh examples/claude/demo.sh
//
// The command gets the fake's address and dummy keys instead of any ANTHROPIC_* variables, and an
// agent ID in AGENT. No model runs: runTurn scripts each turn.
package main

import (
	"encoding/json/v2"
	"errors"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"

	"github.com/executord/executord/test/support/fakeclaude"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 {
		log.Fatal("usage: example-claude COMMAND [ARGUMENT…]")
	}
	service, err := fakeclaude.New(fakeclaude.Options{Model: runTurn})
	if err != nil {
		log.Fatal(err)
	}
	agent := service.AddAgent(fakeclaude.Object{"tools": []any{fakeclaude.Toolset()}})
	command := exec.Command(os.Args[1], os.Args[2:]...)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	command.Env = slices.Concat(
		slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "ANTHROPIC_") }),
		service.Env(), []string{"ANTHROPIC_API_KEY=" + fakeclaude.APIKey, "AGENT=" + agent})
	signal.Notify(make(chan os.Signal, 1), os.Interrupt) // the child process handles Ctrl-C
	if err := errors.Join(command.Run(), service.Close()); err != nil {
		log.Fatal(err)
	}
}

// runTurn searches the notes for the message's last word, then counts the credential variables visible to bash.
func runTurn(turn *fakeclaude.Turn) {
	query := strings.TrimRight(turn.Message[strings.LastIndex(turn.Message, " ")+1:], "?.")
	input, _ := json.Marshal(map[string]string{"query": query}) // text always encodes
	searchResult := turn.Call("notes__search", string(input))
	turn.EmitMessage("The notes server answered: ", searchResult.Text)
	bashResult := turn.Call("bash", `{"command":"env | grep -c -e ANTHROPIC -e TOKEN; true"}`)
	turn.EmitMessage("Keys and tokens that my shell can see: ", strings.TrimSpace(bashResult.Text))
}
