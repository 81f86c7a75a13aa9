package launch

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/executord/executord/executor/host/settings"
	"github.com/executord/executord/mcpbridge/config"
)

const (
	containerLabel = "executord.server"
	// removalTimeout bounds the wait for an unresponsive engine.
	removalTimeout = 10 * time.Second
	// removeOnEOFScript waits for EOF on stdin, then removes the containers with the label $0 through
	// the engine "$@". It kills them first, because podman's rm -f alone waits ten seconds.
	removeOnEOFScript = `trap '' HUP INT TERM; read -r _
ids=$("$@" ps -aq --filter "label=$0") && [ -n "$ids" ] || exit 0
"$@" kill $ids; exec "$@" rm -f $ids`
)

// checkEngine allows a container engine only if the server policy disables the sandbox.
func (s *server) checkEngine() error {
	if s.serverPolicy.Sandbox.Mode == settings.SandboxOff {
		return nil
	}
	policyYAML := fmt.Sprintf("command: %s, args: %s", formatYAMLString(s.entry.Command), formatYAMLList(config.MaskArgs(s.entry.Args)))
	if names := s.entry.variableNames(); len(names) > 0 {
		policyYAML += ", accept_env: " + formatYAMLList(names)
	}
	return fmt.Errorf("%s is a container engine, whose socket leads out of any sandbox; "+
		"to allow exactly this command, add to this machine's settings: `servers: {%s: {%s, sandbox: {mode: off}}}`",
		s.entry.Command, formatYAMLString(s.entry.Key), policyYAML)
}

// container has the parameters to find and remove the container that one `ENGINE run` starts.
type container struct {
	label  string
	engine []string // the program and its global options, such as --context
	env    []string
}

// labelContainer adds a unique label to the container that p's command starts, if it starts one.
func (s *server) labelContainer(p *Plan, env variables) {
	runIndex := slices.Index(p.Spec.Args, "run")
	if runIndex < 0 || slices.Contains(p.Spec.Args[:runIndex], "exec") {
		return
	}
	optionsEnd := slices.IndexFunc(p.Spec.Args, func(arg string) bool { return arg == "run" || arg == "container" || arg == "compose" })
	c := &container{label: containerLabel + "=" + rand.Text(), engine: append([]string{p.Spec.Path}, p.Spec.Args[1:optionsEnd]...)}
	for _, variable := range env.toEnviron() {
		name, _, _ := strings.Cut(variable, "=")
		_, isEntrySecret := s.entry.SecretEnv[name]
		_, isSettingsSecret := s.serverPolicy.SecretEnv[name]
		if !isEntrySecret && !isSettingsSecret || strings.HasPrefix(name, "DOCKER_") || strings.HasPrefix(name, "CONTAINER") {
			c.env = append(c.env, variable)
		}
	}
	p.container = c
	p.Spec.Args = slices.Insert(p.Spec.Args, runIndex+1, "--label", c.label)
}

// WatchContainer ensures that the server's container, if any, is removed when remove is
// called or when this process exits. Call it before the server starts.
//
// A container outlives a killed client, so the watcher is the only child not started through
// package sandbox: it must run after the daemon has exited.
func (p *Plan) WatchContainer() (remove func(), err error) {
	if p.container == nil {
		return func() {}, nil
	}
	watcher := exec.Command("/bin/sh", append([]string{"-c", removeOnEOFScript, p.container.label}, p.container.engine...)...)
	watcher.Env, watcher.Dir = append([]string{}, p.container.env...), "/"
	watcher.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stdin, err := watcher.StdinPipe()
	if err == nil {
		err = watcher.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start the shell that removes the container afterwards: %w", err)
	}
	return func() {
		stdin.Close()
		killTimer := time.AfterFunc(removalTimeout, func() { _ = syscall.Kill(-watcher.Process.Pid, syscall.SIGKILL) })
		defer killTimer.Stop()
		_ = watcher.Wait() // with --rm, the engine may have removed the container already
	}, nil
}

// HasContainer reports whether the plan's command starts a container.
func (p *Plan) HasContainer() bool { return p.container != nil }
