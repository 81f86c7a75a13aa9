package secrets

import (
	"regexp"
	"slices"
	"strings"
)

const (
	minStrongLength = 8  // a shorter secret occurs by chance inside ordinary data
	minWeakLength   = 3  // the context of a mask would reveal a shorter value
	maxWordLength   = 15 // a longer run of letters is a passphrase or a generated password
	minTokenLength  = 16
)

var (
	wordPattern         = regexp.MustCompile(`^([A-Z]?[a-z]+|[A-Z]+)$`)
	consonantRunPattern = regexp.MustCompile(`(?i)[^aeiouy]{5}`)
	tokenRunPattern     = regexp.MustCompile(`[A-Za-z0-9_+/=-]{16,}`)
	// issuedTokenPattern matches the prefixes that common issuers give their tokens.
	issuedTokenPattern = regexp.MustCompile(`(^|[^A-Za-z0-9_-])(gh[pousr]_|github_pat_|glpat-|[sr]k_(live|test)_|sk-(ant|proj)-|xox[abeprs]-|` +
		`xapp-|AKIA|ASIA|AIza|eyJ|hv[sb]\.|ntn_|whsec_|tvly-)[A-Za-z0-9_-]{12}|PRIVATE KEY-----`)
	// opaqueTokenPattern matches a UUID, a long unbroken run, and a numbered text that is labelled as a secret.
	opaqueTokenPattern = regexp.MustCompile(`(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[a-z0-9]{32}|(secret|token|tok_|^sk[-_]).*[0-9]{3}`)
	urlPattern         = regexp.MustCompile(`(git\+)?\b([a-z][a-z0-9]*)://(?:([^/?#\s]*)@)?([^/?#\s]*)([^\s"'\\]*)`)
	urlSegmentPattern  = regexp.MustCompile(`[^/?&#;=]+=*`)
	archivePattern     = regexp.MustCompile(`\.(git|gz|tgz|whl|zip)$`)
)

// isWeak reports whether secret is likely to occur in ordinary data: it is short, or a plain word.
func isWeak(secret string) bool {
	return len(secret) < minStrongLength ||
		len(secret) <= maxWordLength && wordPattern.MatchString(secret) && !consonantRunPattern.MatchString(secret)
}

// isMaskable reports whether secret carries enough information for a mask to hide any.
func isMaskable(secret string) bool {
	text := strings.ToLower(strings.TrimSpace(secret))
	return len(text) >= minWeakLength && !slices.Contains([]string{"true", "false", "yes", "off", "null", "none"}, text)
}

// HasIssuedToken reports whether text contains a token in the format of a well-known issuer, or a private key.
func HasIssuedToken(text string) bool { return issuedTokenPattern.MatchString(text) }

// LooksLikeToken reports whether text contains a generated credential. A URL's host is ignored.
func LooksLikeToken(text string) bool {
	for _, parts := range urlPattern.FindAllStringSubmatch(text, -1) {
		if isToken(parts[3]) {
			return true
		}
	}
	return len(FindURLTokens(text)) > 0 || isToken(urlPattern.ReplaceAllString(text, " "))
}

func isToken(text string) bool {
	return len(text) >= minTokenLength && (HasIssuedToken(text) ||
		slices.ContainsFunc(tokenRunPattern.FindAllString(text, -1), func(run string) bool {
			// About 4 in 10 adjacent characters of a random text differ in class, and few of a name do.
			return opaqueTokenPattern.MatchString(run) || countClassChanges(run) >= max(4, len(run)/6)
		}))
}

// countClassChanges counts the changes between a letter and a digit, and from lower to upper case.
func countClassChanges(text string) (changeCount int) {
	for i := 1; i < len(text); i++ {
		previous, current := text[i-1], text[i]
		if isDigit(previous) && isLetter(current) || isLetter(previous) && (isDigit(current) || previous >= 'a' && 'A' <= current && current <= 'Z') {
			changeCount++
		}
	}
	return changeCount
}

func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }

// FindURLTokens returns, in order, the path segments and query values that look like tokens in the
// HTTP and WebSocket URLs of text. The URLs of source code are skipped, since they contain commit hashes.
func FindURLTokens(text string) (matches []Match) {
	for _, indexes := range urlPattern.FindAllStringSubmatchIndex(text, -1) {
		scheme, host, start := text[indexes[4]:indexes[5]], text[indexes[8]:indexes[9]], indexes[10]
		rest := text[start:indexes[11]]
		if !slices.Contains([]string{"http", "https", "ws", "wss"}, scheme) {
			continue
		}
		isSource := indexes[2] >= 0 || host == "github.com" || strings.HasSuffix(host, ".githubusercontent.com") || archivePattern.MatchString(rest)
		previous := ""
		for _, span := range urlSegmentPattern.FindAllStringIndex(rest, -1) {
			segment := rest[span[0]:span[1]]
			isLabelled := IsCredentialName(previous) && len(segment) >= minStrongLength && strings.ContainsAny(segment, "0123456789")
			if !strings.Contains(segment, "${") && (HasIssuedToken(segment) || !isSource && (isLabelled || isToken(segment))) {
				matches = append(matches, Match{start + span[0], start + span[1], "token"})
			}
			previous = segment
		}
	}
	return matches
}
