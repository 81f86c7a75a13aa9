package document

import (
	"fmt"
	"slices"
	"strings"
)

// Problem is one validation error in a document.
type Problem struct {
	File    string
	Line    int    // 0: the whole file
	Message string // the cause, then the fix

	node *Node
}

func (p Problem) Error() string {
	location := p.File
	if p.Line > 0 {
		location += fmt.Sprintf(":%d", p.Line)
	}
	if p.node != nil && p.node.parent != nil {
		location += ": " + p.node.Path()
	}
	return location + ": " + p.Message
}

// Problems is every problem in a document, sorted by line.
type Problems []Problem

const maxReportedProblems = 50

func (ps Problems) Error() string {
	var lines []string
	for _, p := range ps[:min(len(ps), maxReportedProblems)] {
		lines = append(lines, p.Error())
	}
	if len(ps) > maxReportedProblems {
		lines = append(lines, fmt.Sprintf("and %d more", len(ps)-maxReportedProblems))
	}
	return strings.Join(lines, "\n")
}

// NewProblem returns a problem at n, or for the whole file if n is nil, without recording it.
func (d *Document) NewProblem(n *Node, format string, args ...any) Problem {
	p := Problem{File: d.Name, Message: fmt.Sprintf(format, args...), node: n}
	if n != nil {
		p.Line = n.Line
	}
	return p
}

// Fail records a problem at n. The message must state the cause and the fix, and quote no value.
func (d *Document) Fail(n *Node, format string, args ...any) {
	d.problems = append(d.problems, d.NewProblem(n, format, args...))
}

// Err returns the recorded problems as Problems, or nil.
func (d *Document) Err() error {
	if len(d.problems) == 0 {
		return nil
	}
	slices.SortStableFunc(d.problems, func(a, b Problem) int { return a.Line - b.Line })
	return d.problems
}

// CaptureProblems runs read and returns the problems that it reports instead of recording them.
func (d *Document) CaptureProblems(read func()) Problems {
	recorded := d.problems
	d.problems = nil
	read()
	captured := d.problems
	d.problems = recorded
	return captured
}

func (d *Document) newFatalError(line int, format string, args ...any) error {
	return Problems{{File: d.Name, Line: line, Message: fmt.Sprintf(format, args...)}}
}

// newSyntaxError returns a fatal syntax error. Text pasted from a web page often contains lookalike
// characters, so one on that line or the previous line is reported as the likely cause.
func (d *Document) newSyntaxError(line int, format, fix string) error {
	lineNumber := 0
	for text := range strings.Lines(string(d.data)) {
		lineNumber++
		if lineNumber > line {
			break
		}
		switch {
		case lineNumber < line-1:
		case strings.HasPrefix(text, "```"):
			fix = "remove the ``` lines, which are Markdown"
		case strings.Contains(text, "\u00a0"):
			fix = fmt.Sprintf("line %d contains a no-break space; replace it with an ASCII space", lineNumber)
		case strings.ContainsAny(text, "“”"):
			fix = fmt.Sprintf("line %d contains curly quotes; replace them with straight ones", lineNumber)
		case strings.HasPrefix(format, "YAML") && strings.HasPrefix(strings.TrimLeft(text, " "), "\t"):
			fix = fmt.Sprintf("line %d is indented with a tab; use spaces", lineNumber)
		}
	}
	return d.newFatalError(line, "not valid %s; %s", format, fix)
}
