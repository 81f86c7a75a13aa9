package secrets

// automaton is an Aho-Corasick search: slower than sampling and far larger, but
// linear on any text. It is built for one search and then discarded.
type automaton struct {
	states          []trieNode // states[0] is the root, so index 0 also means no child
	rootTransitions [256]int32
}

// trieNode is a trie node: a prefix of at least one pattern.
type trieNode struct {
	longestPattern *pattern // the longest pattern that the prefix ends with
	child, sibling int32
	failureLink    int32 // the longest proper suffix that is also a state
	label          byte
}

func newAutomaton(patterns []pattern) *automaton {
	a := &automaton{states: make([]trieNode, 1)}
	for i := range patterns {
		a.insert(&patterns[i])
	}
	for queue := []int32{0}; len(queue) > 0; queue = queue[1:] {
		parent := queue[0]
		for id := a.states[parent].child; id != 0; id = a.states[id].sibling {
			s := &a.states[id]
			if parent == 0 {
				a.rootTransitions[s.label] = id
			} else {
				s.failureLink = a.step(a.states[parent].failureLink, s.label)
			}
			if s.longestPattern == nil {
				s.longestPattern = a.states[s.failureLink].longestPattern
			}
			queue = append(queue, id)
		}
	}
	return a
}

func (a *automaton) insert(p *pattern) {
	var current int32
	for _, label := range []byte(p.text) {
		next := a.findChild(current, label)
		if next == 0 {
			next = int32(len(a.states))
			a.states = append(a.states, trieNode{sibling: a.states[current].child, label: label})
			a.states[current].child = next
		}
		current = next
	}
	a.states[current].longestPattern = p
}

func (a *automaton) findChild(parent int32, label byte) int32 {
	id := a.states[parent].child
	for id != 0 && a.states[id].label != label {
		id = a.states[id].sibling
	}
	return id
}

func (a *automaton) step(current int32, label byte) int32 {
	for ; current != 0; current = a.states[current].failureLink {
		if next := a.findChild(current, label); next != 0 {
			return next
		}
	}
	return a.rootTransitions[label]
}

// find returns the matches in b. It merges overlaps during the scan, so a long run of them needs no extra memory.
func (a *automaton) find(b []byte) []Match {
	var matches []Match
	var current int32
	for i, label := range b {
		current = a.step(current, label)
		p := a.states[current].longestPattern
		if p == nil {
			continue
		}
		m := Match{i + 1 - len(p.text), i + 1, p.name}
		for len(matches) > 0 && matches[len(matches)-1].End > m.Start {
			if last := matches[len(matches)-1]; last.Start < m.Start {
				m.Start, m.Name = last.Start, last.Name
			}
			matches = matches[:len(matches)-1]
		}
		matches = append(matches, m)
	}
	return matches
}
