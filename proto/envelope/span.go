package envelope

import "slices"

// Span is the byte range [Start, End) of a JSON value in the data that was scanned.
// The zero Span means that there is no such value.
type Span struct{ Start, End int }

// IsZero reports whether s locates no value.
func (s Span) IsZero() bool { return s.End == 0 }

// Slice returns the bytes of data that s covers, or nil for the zero Span.
func (s Span) Slice(data []byte) []byte {
	if s.IsZero() {
		return nil
	}
	return data[s.Start:s.End]
}

// FindSpan follows path through nested objects and returns the offsets in object of the value there,
// or the zero Span. Of a repeated member name, the first counts.
func FindSpan(object []byte, path ...string) Span {
	span := Span{End: len(object)}
	for _, name := range path {
		parent, member := span.Slice(object), Span{}
		visitMembers(parent, func(key []byte, value Span) bool {
			if string(unquote(key)) == name {
				member = Span{span.Start + value.Start, span.Start + value.End}
			}
			return member.IsZero()
		})
		span = member
	}
	return span
}

// Splice returns a copy of data with replacement in place of the bytes that span covers.
func Splice(data []byte, span Span, replacement []byte) []byte {
	return slices.Concat(data[:span.Start], replacement, data[span.End:])
}

// ReplaceMember returns a copy of object with replacement as the value at path. All other bytes are
// unchanged. If there is no value at path, it returns object itself.
func ReplaceMember(object, replacement []byte, path ...string) []byte {
	span := FindSpan(object, path...)
	if span.IsZero() {
		return object
	}
	return Splice(object, span, replacement)
}
