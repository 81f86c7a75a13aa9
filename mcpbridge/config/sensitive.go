package config

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/executord/executord/secrets"
)

// maxMaskedValues bounds the secrets found in one entry's arguments and URL.
const maxMaskedValues = 256

// isSensitive reports whether the name of a variable, flag or parameter suggests a secret.
func isSensitive(name string) bool {
	words := SplitWords(strings.TrimLeft(name, "-"))
	if len(words) == 0 || words[0] == "no" {
		return false
	}
	// A name such as TOKEN_URL refers to a secret but does not contain one.
	if slices.Contains([]string{"file", "path", "dir", "endpoint", "url", "type", "name", "prefix", "limit", "header"}, words[len(words)-1]) &&
		!slices.Contains(words, "auth") && !slices.Contains(words, "secret") {
		return false
	}
	return slices.ContainsFunc(words, func(word string) bool {
		for _, suffix := range []string{
			"token", "key", "secret", "password", "passwd", "passphrase", "authorization", "credential", "credentials",
		} {
			if strings.HasSuffix(word, suffix) {
				return true
			}
		}
		return slices.Contains([]string{"pat", "pass", "pwd", "cookie", "sig", "signature"}, word)
	}) || slices.Equal(words, []string{"auth", "header"})
}

// SplitWords splits SNAKE_CASE, kebab-case and camelCase into lower-case words.
func SplitWords(name string) []string {
	var spaced strings.Builder
	previous := ' '
	for _, r := range name {
		if unicode.IsUpper(r) && unicode.IsLower(previous) {
			spaced.WriteByte(' ')
		}
		previous = r
		if !strings.ContainsRune(letters+digits, r) {
			r = ' '
		}
		spaced.WriteRune(unicode.ToLower(r))
	}
	return strings.Fields(spaced.String())
}

// isLiteralSecret reports whether the literal value of the variable name contains a secret.
func isLiteralSecret(name, value string) bool {
	return isSensitive(name) && canBeSecret(name, value) || len(findSecretSpans(value, "")) > 0 ||
		!isPath(name, value) && secrets.HasIssuedToken(value)
}

func canBeSecret(name, value string) bool {
	return value != "" && value != "true" && value != "false" && !isPath(name, value) &&
		!strings.HasPrefix(value, "./") && !strings.HasPrefix(value, "../") && (!isSettingName(name) || secrets.LooksLikeToken(value))
}

// span is the byte range of a secret in a longer text.
type span struct {
	start, end int
	name       string
}

// findSecretSpans returns the secrets in the argument text, in order. previous is the preceding argument.
func findSecretSpans(text, previous string) []span {
	if strings.HasPrefix(previous, "-") && !strings.ContainsAny(previous, "= ") && isSensitive(previous) &&
		!strings.HasPrefix(text, "--") && canBeSecret(previous, text) {
		return []span{{0, len(text), previous}}
	}
	// --token=X, TOKEN=X and Authorization: X, also after --header= or --env=.
	for start, tries := 0, 0; tries < 2; tries++ {
		i := strings.IndexAny(text[start:], "=:")
		if i < 0 || !consistsOf(text[start:start+i], letters+digits+"_-.") {
			break
		}
		name, value := text[start:start+i], strings.TrimLeft(text[start+i+1:], " ")
		if isSensitive(name) && canBeSecret(name, value) {
			return []span{{len(text) - len(value), len(text), name}}
		}
		start += i + 1
	}
	return addURLTokens(findEmbeddedSpans(text), text)
}

// addURLTokens adds the tokens in the paths and queries of text's URLs to spans, unless they overlap one.
func addURLTokens(spans []span, text string) []span {
	for _, token := range secrets.FindURLTokens(text) {
		if len(spans) > maxMaskedValues {
			break
		}
		if !slices.ContainsFunc(spans, func(s span) bool { return s.start < token.End && token.Start < s.end }) {
			spans = append(spans, span{token.Start, token.End, token.Name})
		}
	}
	slices.SortFunc(spans, func(a, b span) int { return a.start - b.start })
	return spans
}

// findEmbeddedSpans finds a URL's password, and the secret members of a query, a
// connection string, a shell command or a JSON object.
func findEmbeddedSpans(text string) []span {
	var spans []span
	offset := 0
	if scheme := strings.Index(text, "://"); scheme >= 0 {
		start := scheme + len("://")
		authority := text[start:]
		if end := strings.IndexAny(authority, "/? "); end >= 0 {
			authority = authority[:end]
		}
		if colon, node := strings.IndexByte(authority, ':'), strings.LastIndexByte(authority, '@'); colon >= 0 && colon+1 < node {
			spans, offset = append(spans, span{start + colon + 1, start + node, "password"}), start+node
		}
	}
	for offset < len(text) {
		rest := strings.TrimLeft(text[offset:], letters+digits+"_-")
		name := text[offset : len(text)-len(rest)]
		offset += len(name) + 1
		value, terminators := cutAssignment(name, rest)
		if terminators == "" || !isSensitive(name) {
			continue
		}
		start := len(text) - len(value)
		if end := strings.IndexAny(value, terminators); end >= 0 {
			value = value[:end]
		}
		offset = start + len(value)
		if canBeSecret(name, value) && !strings.HasPrefix(value, "$") {
			spans = append(spans, span{start, offset, name})
		}
	}
	return spans
}

// cutAssignment returns the text from the start of the value that follows name,
// and the characters that terminate the value. terminators is empty if no value follows.
func cutAssignment(name, rest string) (value, terminators string) {
	for _, delimiters := range [][2]string{{`="`, `"`}, {`='`, `'`}, {`=`, `&;# "'`}, {`":"`, `"`}, {`": "`, `"`}, {`\":\"`, `\`}} {
		if value, ok := strings.CutPrefix(rest, delimiters[0]); ok {
			return value, delimiters[1]
		}
	}
	if strings.HasPrefix(name, "--") && strings.HasPrefix(rest, " ") && !strings.HasPrefix(rest, " -") {
		return strings.TrimLeft(rest, ` "'`), `; "'`
	}
	return "", ""
}

// redactSecrets registers the secrets in an argument or URL for masking. It returns
// the text without them, and whether it contained any.
func (e *entryParser) redactSecrets(value expansion, previous string) (display string, hasSecret bool) {
	for _, part := range value.substitutions {
		if part.isSecret("") {
			e.addMaskedValue(part.name, part.value)
			hasSecret = true
		}
	}
	for _, s := range findSecretSpans(value.text, previous) {
		secret := value.text[s.start:s.end]
		// A placeholder that was left for the child is not itself a secret.
		if !strings.HasSuffix(secret, "}") || !strings.Contains(secret, "${") {
			e.maskLiteral(s.name, secret)
			hasSecret = true
		}
	}
	var text strings.Builder
	offset := 0
	for _, s := range findSecretSpans(value.display, previous) {
		if name := e.findMaskName(value.display[s.start:s.end]); name != "" {
			text.WriteString(value.display[offset:s.start] + formatEnvReference(name))
			offset = s.end
		}
	}
	if len(e.MaskedValues) >= maxMaskedValues {
		e.failServer(nil, "server %s has more than %d secrets in its arguments; pass them in a file", e.Key, maxMaskedValues-1)
		return "", true
	}
	return text.String() + value.display[offset:], hasSecret
}

func (e *entryParser) addMaskedValue(name, value string) {
	if e.MaskedValues == nil {
		e.MaskedValues = map[string]secrets.Value{}
	}
	e.MaskedValues[name] = secrets.NewValue(value)
}

// maskLiteral masks a secret that comes from no variable, under a generated name.
func (e *entryParser) maskLiteral(hint, value string) {
	if len(e.MaskedValues) >= maxMaskedValues || e.findMaskName(value) != "" {
		return
	}
	base := ToVariableName(e.Key + " " + hint)
	name := base
	for i := 2; !e.MaskedValues[name].IsZero(); i++ {
		name = fmt.Sprintf("%s_%d", base, i)
	}
	e.addMaskedValue(name, value)
	if decoded, err := url.PathUnescape(value); err == nil && decoded != value {
		e.addMaskedValue(name+"_DECODED", decoded)
	}
}

// findMaskName returns the first name under which value is masked, or "".
func (e *entryParser) findMaskName(value string) string {
	first := ""
	for name, masked := range e.MaskedValues {
		if masked.Reveal() == value && (first == "" || name < first) {
			first = name
		}
	}
	return first
}

// MaskArgs returns a copy of args with suspected secrets masked, for display.
func MaskArgs(args []string) []string {
	masked := make([]string, len(args))
	previous := ""
	for i, arg := range args {
		var text strings.Builder
		offset := 0
		for _, s := range findSecretSpans(arg, previous) {
			text.WriteString(arg[offset:s.start] + secrets.Mask(ToVariableName(s.name)))
			offset = s.end
		}
		masked[i], previous = text.String()+arg[offset:], arg
	}
	return masked
}
