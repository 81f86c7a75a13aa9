package envelope

// The skip functions take the offset at which a token starts and return the offset after it.
// A negative return is the complement of the offset of a syntax error.

func skipSpace(b []byte, i int) int {
	for i < len(b) && b[i] <= ' ' && (b[i] == ' ' || b[i] == '\n' || b[i] == '\t' || b[i] == '\r') {
		i++
	}
	return i
}

// skipValue skips one value at the given nesting depth.
func skipValue(b []byte, i, depth int) int {
	if i >= len(b) {
		return ^i
	}
	switch b[i] {
	case '"':
		return skipString(b, i)
	case '{', '[':
		return skipContainer(b, i, depth+1)
	case 't':
		return skipLiteral(b, i, "true")
	case 'f':
		return skipLiteral(b, i, "false")
	case 'n':
		return skipLiteral(b, i, "null")
	}
	return skipNumber(b, i)
}

func skipContainer(b []byte, i, depth int) int {
	if depth > MaxDepth {
		return ^i
	}
	closingBracket := b[i] + 2 // '{'+2 is '}', and '['+2 is ']'
	if i = skipSpace(b, i+1); i < len(b) && b[i] == closingBracket {
		return i + 1
	}
	for {
		if closingBracket == '}' {
			if _, i = skipKey(b, i); i < 0 {
				return i
			}
		}
		if i = skipValue(b, i, depth); i < 0 {
			return i
		}
		var hasNext bool
		if i, hasNext = skipSeparator(b, i, closingBracket); !hasNext {
			return i
		}
	}
}

// skipKey skips a member's name and colon, returning where the name ends and where the value starts.
func skipKey(b []byte, i int) (keyEnd, value int) {
	if i >= len(b) || b[i] != '"' {
		return 0, ^i
	}
	if keyEnd = skipString(b, i); keyEnd < 0 {
		return 0, keyEnd
	}
	if i = skipSpace(b, keyEnd); i >= len(b) || b[i] != ':' {
		return 0, ^i
	}
	return keyEnd, skipSpace(b, i+1)
}

// skipSeparator skips the comma or the closing bracket that must follow a value in a container.
func skipSeparator(b []byte, i int, closingBracket byte) (next int, hasNext bool) {
	switch i = skipSpace(b, i); {
	case i < len(b) && b[i] == ',':
		return skipSpace(b, i+1), true
	case i < len(b) && b[i] == closingBracket:
		return i + 1, false
	}
	return ^i, false
}

// scanMembers skips the object at b[i], calling skipMember for each value. A negative return from it stops the scan.
func scanMembers(b []byte, i int, skipMember func(key []byte, start int) int) int {
	if i = skipSpace(b, i+1); i < len(b) && b[i] == '}' {
		return i + 1
	}
	for hasNext := true; hasNext; {
		keyEnd, start := skipKey(b, i)
		if start < 0 {
			return start
		}
		end := skipMember(b[i:keyEnd], start)
		if end < 0 {
			return end
		}
		i, hasNext = skipSeparator(b, end, '}')
	}
	return i
}

func skipLiteral(b []byte, i int, literal string) int {
	if end := i + len(literal); end <= len(b) && string(b[i:end]) == literal {
		return end
	}
	return ^i
}

func skipNumber(b []byte, i int) int {
	if b[i] == '-' {
		i++
	}
	if i < len(b) && b[i] == '0' {
		i++
	} else if i = skipDigits(b, i); i < 0 {
		return i
	}
	if i < len(b) && b[i] == '.' {
		if i = skipDigits(b, i+1); i < 0 {
			return i
		}
	}
	if i < len(b) && b[i]|0x20 == 'e' {
		if i++; i < len(b) && (b[i] == '+' || b[i] == '-') {
			i++
		}
		return skipDigits(b, i)
	}
	return i
}

func skipDigits(b []byte, start int) int {
	i := start
	for i < len(b) && b[i]-'0' <= 9 {
		i++
	}
	if i == start {
		return ^i
	}
	return i
}
