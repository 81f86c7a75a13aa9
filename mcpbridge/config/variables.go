package config

import (
	"regexp"
	"slices"
	"strings"

	"github.com/executord/executord/secrets"
)

var (
	// settingSuffixes end the name of an identifier or a setting, even if the name also has a word such as "token".
	settingSuffixes = []string{
		"id", "user", "username", "host", "hostname", "region", "name", "version", "sha", "sha256", "commit", "digest", "model",
		"bucket", "tenant", "project", "ttl", "timeout", "expiry", "length", "size", "count", "mode", "method", "enabled",
	}
	// keyQualifiers precede "key" in the name of an identifier, such as JIRA_PROJECT_KEY.
	keyQualifiers = []string{"project", "space", "issue", "team", "partition", "primary", "sort", "cache", "public"}
	// secretSuffixes end a name that suggests a secret, in addition to the names that isSensitive accepts.
	secretSuffixes = []string{"auth", "bearer", "creds", "dsn", "jwt", "keys", "pass", "passwords", "pw", "salt", "secrets", "session", "webhook"}

	publicNamePattern = regexp.MustCompile(`(?i)(user|user_?name|user id|uid|login|db|db_?name|database|database_?name|catalog)$`)
	assignmentPattern = regexp.MustCompile(`([A-Za-z][\w -]*?)\s*=\s*["']?([^\s;&"'=]+)`)
	databasePattern   = regexp.MustCompile(`://(?:([^:/@\s]*)(?::[^\s]*)?@)?[^/@\s]*(?:/([^/?;\s]*))?`)
)

// isSettingName reports whether name is that of an identifier or a setting.
func isSettingName(name string) bool {
	words := SplitWords(name)
	last := len(words) - 1
	return last >= 0 && slices.Contains(settingSuffixes, words[last]) ||
		last >= 1 && words[last] == "key" && slices.Contains(keyQualifiers, words[last-1])
}

// IsSecretVariable reports whether value is a secret when a variable called name supplies it:
// the name suggests one, or the value contains a password or looks like a token.
func IsSecretVariable(name, value string) bool {
	words := SplitWords(name)
	switch {
	case isLiteralSecret(name, value):
		return true
	case isSettingName(name) && !slices.Contains(words, "session"): // an identifier may be as random as a token
		return false
	case len(words) > 0 && canBeSecret(name, value):
		last := words[len(words)-1]
		if last == "pin" || slices.ContainsFunc(secretSuffixes, func(suffix string) bool { return strings.HasSuffix(last, suffix) }) {
			return true
		}
	}
	return secrets.LooksLikeToken(value)
}

// isSecret reports whether s is a secret by its own name and value, or as a part of the value of target.
func (s substitution) isSecret(target string) bool {
	return s.isInput && !isSettingName(s.name) || IsSecretVariable(s.name, s.value) ||
		isSensitive(target) && !isSettingName(target) && !isSettingName(s.name)
}

// ListPublicNames returns the user and database names in a server's variables and arguments.
func ListPublicNames(env map[string]string, args []string) (names []string) {
	addValue := func(name, value string) {
		if publicNamePattern.MatchString(strings.ReplaceAll(name, "-", "_")) {
			names = append(names, value)
		}
		for _, groups := range databasePattern.FindAllStringSubmatch(value, -1) {
			names = append(names, groups[1:]...)
		}
		for _, groups := range assignmentPattern.FindAllStringSubmatch(value, -1) {
			if publicNamePattern.MatchString(strings.ReplaceAll(groups[1], "-", "_")) {
				names = append(names, groups[2])
			}
		}
	}
	for name, value := range env {
		addValue(name, value)
	}
	option := ""
	for _, arg := range args {
		addValue(option, arg)
		switch {
		case arg == "-u", arg == "-U":
			option = "user"
		case strings.HasPrefix(arg, "-") && !strings.Contains(arg, "="):
			option = arg
		default:
			option = ""
		}
	}
	return names
}
