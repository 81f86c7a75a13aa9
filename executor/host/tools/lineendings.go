package tools

import "strings"

// editBuffer is a file's content prepared for an edit. An LF in the edit matches either line ending, unless
// the old text contains a CR, in which case line endings are matched and written literally.
type editBuffer struct {
	content, normalized string
	literal             bool
}

func newEditBuffer(content, old string) editBuffer {
	if strings.Contains(old, "\r") {
		return editBuffer{content: content, normalized: content, literal: true}
	}
	return editBuffer{content: content, normalized: strings.ReplaceAll(content, "\r\n", "\n")}
}

// replaceAll replaces every occurrence of old. Inserted lines use the ending of the line on which the
// occurrence starts or, if that line has none, of the previous line.
func (e editBuffer) replaceAll(old, replacement string) (string, error) {
	crlfReplacement := strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n").Replace(replacement)
	var out strings.Builder
	offset, lineEnd, useCRLF := 0, -1, false // offsets in content
	for rest := e.normalized; ; {
		before, after, found := strings.Cut(rest, old)
		start := e.advanceOffset(offset, before)
		out.WriteString(e.content[offset:start])
		if out.Len() > maxEditBytes {
			return "", errTooLargeToEdit
		}
		if !found {
			return out.String(), nil
		}
		if lineEnd < start { // computed once per line, not once per occurrence
			lineEnd = len(e.content)
			if next := strings.IndexByte(e.content[start:], '\n'); next >= 0 {
				lineEnd = start + next
			}
			if end := strings.LastIndexByte(e.content[:min(lineEnd+1, len(e.content))], '\n'); !e.literal {
				useCRLF = end > 0 && e.content[end-1] == '\r'
			}
		}
		if useCRLF {
			out.WriteString(crlfReplacement)
		} else {
			out.WriteString(replacement)
		}
		offset, rest = e.advanceOffset(start, old), after
	}
}

// advanceOffset returns the offset in content after segment, a substring of normalized that starts at offset in content.
func (e editBuffer) advanceOffset(offset int, segment string) int {
	if len(e.normalized) == len(e.content) {
		return offset + len(segment)
	}
	for line := range strings.Lines(segment) {
		offset += len(line)
		if e.content[offset-1] == '\r' && strings.HasSuffix(line, "\n") {
			offset++
		}
	}
	return offset
}
