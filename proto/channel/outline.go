package channel

const (
	maxOutline       = 256 << 10
	maxOutlineString = 1 << 10
)

// outliner reduces a streamed message to its top-level members in bounded memory: nested
// containers and long strings are emptied. Some SDKs write the id last, so a prefix is not sufficient.
type outliner struct {
	output      []byte
	size        int
	depth       int
	isBatch     bool
	inString    bool
	escaped     bool
	stringStart int // offset in output just past the opening quote
	stringSize  int
}

func (o *outliner) Write(p []byte) (int, error) {
	o.size += len(p)
	for _, c := range p {
		if o.inString {
			o.scanStringByte(c)
		} else {
			o.scanStructuralByte(c)
		}
	}
	return len(p), nil
}

func (o *outliner) scanStringByte(c byte) {
	if c == '"' && !o.escaped {
		o.inString = false
		if o.stringSize > maxOutlineString {
			o.output = o.output[:o.stringStart]
		}
		o.appendByte(c)
		return
	}
	o.escaped = c == '\\' && !o.escaped
	o.stringSize++
	if o.stringSize <= maxOutlineString {
		o.appendByte(c)
	}
}

func (o *outliner) scanStructuralByte(c byte) {
	switch c {
	case ' ', '\t', '\r', '\n':
	case '{', '[':
		o.isBatch = o.isBatch || o.depth == 0 && c == '['
		o.appendByte(c)
		o.depth++
	case '}', ']':
		o.depth--
		o.appendByte(c)
	case '"':
		o.appendByte(c)
		o.inString, o.stringStart, o.stringSize = true, len(o.output), 0
	default:
		o.appendByte(c)
	}
}

func (o *outliner) appendByte(c byte) {
	if (o.depth <= 1 || o.isBatch && o.depth == 2) && len(o.output) < maxOutline {
		o.output = append(o.output, c)
	}
}
