package secrets

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"strings"
)

const (
	minLineLength = 20 // shorter lines of a secret are mostly syntax
	maxPartDepth  = 3  // a token, in a header, in a JSON document
)

// extractParts returns secret and each substring of it that is itself a credential,
// because a server that parses a composite secret can leak the parts separately.
func extractParts(secret string) []string {
	allParts := []string{secret}
	currentLevel := allParts
	for range maxPartDepth {
		var nextLevel []string
		for _, text := range currentLevel {
			nextLevel = append(nextLevel, splitCredentials(text)...)
		}
		currentLevel = sortUnique(nextLevel)
		allParts = append(allParts, currentLevel...)
	}
	return allParts
}

func splitCredentials(secret string) []string {
	text := strings.TrimSpace(secret)
	var credentials []string
	if text != secret {
		credentials = append(credentials, text)
	}
	var document any
	if strings.HasPrefix(text, "{") && json.Unmarshal([]byte(text), &document) == nil {
		return appendJSONCredentials(credentials, "", document)
	}
	if strings.Contains(text, "\n") {
		return append(credentials, extractLongLines(text)...)
	}
	credentials = append(credentials, extractHeaderCredentials(text)...)
	credentials = append(credentials, listWithUnescaped(extractURLPassword(text))...)
	for _, token := range FindURLTokens(text) {
		credentials = append(credentials, listWithUnescaped(text[token.Start:token.End])...)
	}
	return append(credentials, extractNamedCredentials(text)...)
}

func extractLongLines(text string) (credentials []string) {
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); len(line) >= minLineLength && !strings.HasPrefix(line, "-----") {
			credentials = append(credentials, line)
		}
	}
	return credentials
}

// extractHeaderCredentials parses header values such as "Bearer TOKEN" and "Basic BASE64".
func extractHeaderCredentials(text string) []string {
	fields := strings.Fields(text)
	if len(fields) < 2 {
		return nil
	}
	token := fields[len(fields)-1]
	switch strings.ToLower(fields[len(fields)-2]) {
	case "bearer", "token", "apikey", "api-key", "bot":
		return []string{token}
	case "basic":
		if pair, err := base64.StdEncoding.DecodeString(token); err == nil {
			return []string{token, extractPassword(string(pair))}
		}
		return []string{token}
	}
	return nil
}

// extractURLPassword returns the password in a URL, or "". It avoids url.Parse, which rejects
// connection strings that drivers accept: several hosts, or an unescaped password.
func extractURLPassword(text string) string {
	_, rest, _ := strings.Cut(text, "://")
	end := strings.LastIndexByte(rest, '@')
	if end < 0 {
		return ""
	}
	if user, _, _ := strings.Cut(rest[:end], ":"); strings.Contains(user, "/") {
		return "" // the @ is in the path
	}
	return extractPassword(rest[:end])
}

// extractPassword returns the secret part of "user:password".
func extractPassword(pair string) string {
	user, password, _ := strings.Cut(pair, ":")
	switch {
	case password == "" && len(user) >= minLineLength:
		return user // an API key passed as the user name
	case password == user:
		return pair // "postgres:postgres" must not mask that word everywhere
	}
	return password
}

// extractNamedCredentials finds "password=..." in a query, a cookie or a connection string.
func extractNamedCredentials(text string) (credentials []string) {
	for pair := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune("?&; ", r) }) {
		if name, value, ok := strings.Cut(pair, "="); ok && IsCredentialName(name) {
			credentials = append(credentials, listWithUnescaped(strings.Trim(value, `"'`))...)
		}
	}
	return credentials
}

func listWithUnescaped(text string) []string {
	if unescaped, err := url.PathUnescape(text); err == nil {
		return []string{text, unescaped}
	}
	return []string{text}
}

func appendJSONCredentials(credentials []string, name string, node any) []string {
	switch node := node.(type) {
	case string:
		if IsCredentialName(name) {
			return append(credentials, node)
		}
		return append(credentials, listWithUnescaped(extractURLPassword(node))...)
	case []any:
		for _, element := range node {
			credentials = appendJSONCredentials(credentials, name, element)
		}
	case map[string]any:
		for name, member := range node {
			credentials = appendJSONCredentials(credentials, name, member)
		}
	}
	return credentials
}

// IsCredentialName reports whether a variable or field called name is likely to
// contain a credential. It checks the suffix: "access_token" matches, "token_type" does not.
func IsCredentialName(name string) bool {
	name = strings.TrimSuffix(strings.ToLower(name), "s")
	for _, suffix := range [...]string{
		"token", "secret", "key", "password", "passwd", "pas", "pwd", "passphrase",
		"auth", "authorization", "credential", "signature", "sig", "session", "cookie",
	} {
		if strings.HasSuffix(name, suffix) {
			return true
		}
	}
	return false
}
