package mcpbridge

import (
	"cmp"
	"errors"
	"strings"
	"syscall"
	"unicode"
)

const (
	stderrExcerptSize = 1500
	stdoutExcerptSize = 300
)

// suggestFix returns the likely fix for the failure of a process.
func (s *Server) suggestFix(proc *serverProcess, term termination) string {
	if s.config.SuggestFix != nil {
		if hint := s.config.SuggestFix(proc.stderr.tail.String()); hint != "" {
			return hint
		}
	}
	switch {
	case term.cause == CauseStartTimeout:
		return "check that the command is an MCP server on stdio; if it is only slow to start, raise timeout_ms"
	case term.cause == CauseExit && term.exit == Exit{}:
		return "check the arguments: the command must serve MCP on stdio until its stdin closes"
	case term.exit.Process.Signal == syscall.SIGKILL:
		return "it may have run out of memory; check its memory limit and the kernel's log"
	}
	return "correct what the server reports; `executord check` starts it on its own"
}

// diagnoseLaunchError returns the masked Outage for an error from Launch.
func (s *Server) diagnoseLaunchError(err error) Outage {
	outage := NewLaunchOutage(s.config.Redactor.String(err.Error()))
	if launchErr, ok := errors.AsType[*LaunchError](err); ok {
		outage.Hint = s.config.Redactor.String(launchErr.Hint)
	}
	return outage
}

// newOutageLocked describes the failure of a process. Each text is masked after it is sanitized,
// because removing a colour code can join the parts of a secret.
func (s *supervisor) newOutageLocked(proc *serverProcess, term termination, hint string) Outage {
	mask := s.config.Redactor.String
	outage := Outage{
		Phase:  PhaseRunning,
		Cause:  term.cause,
		Exit:   term.exit,
		Stderr: mask(formatExcerpt(proc.stderr.tail.String(), stderrExcerptSize)),
		Hint:   mask(hint),
	}
	outage.Exit.ConnectionError = mask(sanitizeLine(term.exit.ConnectionError))
	if proc.started {
		return outage
	}
	outage.Phase, outage.Restart = PhaseStart, s.hasStarted
	outage.Stdout = mask(formatExcerpt(proc.invalidStdout.tail.String(), stdoutExcerptSize))
	outage.Detail = mask(sanitizeLine(cmp.Or(term.rejection, proc.lastError)))
	if term.cause == CauseStartTimeout {
		outage.Timeout = s.config.StartTimeout
	}
	return outage
}

// formatExcerpt returns the last size bytes of a program's output as one line. Stack frames are omitted,
// so that they do not displace the error message that precedes them.
func formatExcerpt(output string, size int) string {
	var lines []string
	for line := range strings.Lines(output) {
		isStackFrame := strings.HasPrefix(line, "    at ") || strings.HasPrefix(line, "\tat ")
		if line = sanitizeLine(line); line != "" && !isStackFrame {
			lines = append(lines, line)
		}
	}
	text := strings.Join(lines, " | ")
	if len(text) > size {
		text = "…" + text[len(text)-size:]
	}
	return strings.ToValidUTF8(text, "")
}

// sanitizeLine removes ANSI colour codes and replaces other control characters with spaces.
func sanitizeLine(text string) string {
	segments := strings.Split(text, "\x1b[")
	for i := 1; i < len(segments); i++ {
		segments[i] = strings.TrimPrefix(strings.TrimLeft(segments[i], "0123456789;"), "m")
	}
	return strings.Join(strings.FieldsFunc(strings.Join(segments, ""), func(r rune) bool {
		return r == ' ' || unicode.IsControl(r)
	}), " ")
}
