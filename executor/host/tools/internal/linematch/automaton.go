package linematch

import (
	"encoding/binary"
	"regexp/syntax"
	"slices"
	"unicode/utf8"
)

// Limits of the transition table, about 4 MiB in total. A line that needs more states falls back to package regexp.
const (
	maxStates  = 2048
	maxThreads = 256 << 10
)

// The transition table has a row per state and a column per byte. A cell contains the offset of the next
// state's row or, below firstRow, one of these results.
const (
	notComputed = iota // the transition is not computed yet
	matched
	unmatched
	needsFallback // the byte is not ASCII, or the table is full

	rowSize   = 256
	firstRow  = rowSize
	endOfLine = '\n' // a line contains no LF, so that column is unused
)

// state is the set of NFA threads after a byte, and the class of that byte, which assertions
// such as ^ and \b depend on.
type state struct {
	threads       []uint32
	previousClass rune // -1 at the start of a line, 'a' after a word character, ' ' after any other
}

// automaton is a lazy DFA over ASCII: each transition is computed from program on first use.
type automaton struct {
	program     *syntax.Prog
	table       []uint32
	states      []state
	rowsByState map[string]uint32
	threadCount int
	visited     []bool
}

func newAutomaton(program *syntax.Prog) *automaton {
	a := &automaton{
		program: program, table: make([]uint32, firstRow),
		rowsByState: map[string]uint32{}, visited: make([]bool, len(program.Inst)),
	}
	a.internState(state{previousClass: -1})
	return a
}

func (a *automaton) matchLine(line []byte) (matches, conclusive bool) {
	row, table := uint32(firstRow), a.table
	for _, b := range line {
		next := table[row+uint32(b)]
		if next < firstRow {
			next = a.step(row, b)
			if next < firstRow {
				return next == matched, next != needsFallback
			}
			table = a.table
		}
		row = next
	}
	return a.step(row, endOfLine) == matched, true
}

func (a *automaton) step(row uint32, b byte) uint32 {
	cell := row + uint32(b)
	if a.table[cell] == notComputed {
		next := a.computeTransition(a.states[row/rowSize-1], b) // may reallocate the table
		a.table[cell] = next
	}
	return a.table[cell]
}

func (a *automaton) computeTransition(from state, b byte) uint32 {
	if b >= utf8.RuneSelf {
		return needsFallback
	}
	r, to := rune(b), state{previousClass: ' '}
	if b == endOfLine {
		r = -1
	} else if syntax.IsWordChar(r) {
		to.previousClass = 'a'
	}
	emptyOps := syntax.EmptyOpContext(from.previousClass, r)
	clear(a.visited)
	// A match may begin at any byte, so each transition adds a thread at the start instruction.
	for pending := append(slices.Clone(from.threads), uint32(a.program.Start)); len(pending) > 0; {
		pc := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if a.visited[pc] {
			continue
		}
		a.visited[pc] = true
		switch inst := &a.program.Inst[pc]; inst.Op {
		case syntax.InstMatch:
			return matched
		case syntax.InstAlt, syntax.InstAltMatch:
			pending = append(pending, inst.Out, inst.Arg)
		case syntax.InstCapture, syntax.InstNop:
			pending = append(pending, inst.Out)
		case syntax.InstEmptyWidth:
			if syntax.EmptyOp(inst.Arg)&^emptyOps == 0 {
				pending = append(pending, inst.Out)
			}
		case syntax.InstRune, syntax.InstRune1, syntax.InstRuneAny, syntax.InstRuneAnyNotNL:
			if inst.MatchRune(r) {
				to.threads = append(to.threads, inst.Out)
			}
		}
	}
	if b == endOfLine || len(to.threads) == 0 && a.program.StartCond()&syntax.EmptyBeginText != 0 {
		return unmatched
	}
	return a.internState(to)
}

func (a *automaton) internState(s state) uint32 {
	slices.Sort(s.threads)
	s.threads = slices.Compact(s.threads)
	key := []byte{byte(s.previousClass)}
	for _, pc := range s.threads {
		key = binary.LittleEndian.AppendUint32(key, pc)
	}
	if row, ok := a.rowsByState[string(key)]; ok {
		return row
	}
	if len(a.states) == maxStates || a.threadCount > maxThreads {
		return needsFallback
	}
	row := uint32(len(a.table))
	a.rowsByState[string(key)], a.states, a.threadCount = row, append(a.states, s), a.threadCount+len(s.threads)
	a.table = append(a.table, make([]uint32, rowSize)...)
	return row
}
