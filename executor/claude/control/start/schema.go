package start

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/executord/executord/proto/envelope"
)

// A validator checks one valid JSON value, which is nil if absent. location names the value in error messages.
type validator func(location string, value []byte) error

// fieldValidators has a validator for every member that an object may have, except "type".
type fieldValidators map[string]validator

// validateInitialEvent checks value against the service's schema for an event that starts a session.
func validateInitialEvent(location string, value []byte) error {
	anyText, nonEmptyText := requireText(0, math.MaxInt), requireText(1, math.MaxInt)
	sources := map[string]fieldValidators{
		"base64": {"media_type": nonEmptyText, "data": nonEmptyText}, "url": {"url": nonEmptyText}, "file": {"file_id": nonEmptyText},
	}
	documentSources := maps.Clone(sources)
	documentSources["text"] = fieldValidators{"media_type": requireLiteral("text/plain"), "data": nonEmptyText}
	return requireOneOf(map[string]fieldValidators{
		"user.message": {"content": requireList(requireOneOf(map[string]fieldValidators{
			"text":     {"text": nonEmptyText},
			"image":    {"source": requireOneOf(sources)},
			"document": {"source": requireOneOf(documentSources), "title": allowAbsent(anyText), "context": allowAbsent(anyText)},
		}))},
		"user.define_outcome": {
			"description": anyText,
			"rubric": requireOneOf(map[string]fieldValidators{
				"text": {"content": requireText(0, 262144)}, "file": {"file_id": nonEmptyText},
			}),
			"max_iterations": allowAbsent(requireInteger(1, 20)),
		},
	})(location, value)
}

// validateFollowUpEvent checks the types that can also start a session. The service validates the others.
func validateFollowUpEvent(location string, value []byte) error {
	switch getType(value) {
	case "":
		return fmt.Errorf("%s must be an object with a type, such as user.message", location)
	case "user.message", "user.define_outcome":
		return validateInitialEvent(location, value)
	}
	return nil
}

// requireOneOf accepts an object whose "type" selects its fields from schemas.
func requireOneOf(schemas map[string]fieldValidators) validator {
	return func(location string, value []byte) error {
		kind := getType(value)
		schema, ok := schemas[kind]
		if choices := strings.Join(slices.Sorted(maps.Keys(schemas)), " or "); kind == "" {
			return fmt.Errorf("%s must be an object whose type is %s", location, choices)
		} else if !ok {
			return fmt.Errorf("%s has the type %.80q, and the service takes only %s here", location, kind, choices)
		}
		seen := map[string]bool{}
		for name := range envelope.Members(value) {
			if seen[name] {
				return fmt.Errorf("%s has %q twice; keep one", location, name)
			}
			seen[name] = true
			if schema[name] == nil && name != "type" {
				return fmt.Errorf("%s has the key %.80q, which the service refuses on a %s; remove it", location, name, kind)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(schema)) {
			if err := schema[name](location+", "+name, envelope.Get(value, name)); err != nil {
				return err
			}
		}
		return nil
	}
}

func requireList(validateElement validator) validator {
	return func(location string, value []byte) error {
		n := 0
		for element := range envelope.Elements(value) {
			n++
			if err := validateElement(fmt.Sprintf("%s %d", location, n), element); err != nil {
				return err
			}
		}
		if n == 0 {
			return fmt.Errorf(`%s must be a list of one block or more, such as [{"type":"text","text":"Hello"}]`, location)
		}
		return nil
	}
}

func allowAbsent(validate validator) validator {
	return func(location string, value []byte) error {
		if value == nil || string(value) == "null" {
			return nil
		}
		return validate(location, value)
	}
}

func requireText(minimum, maximum int) validator {
	return func(location string, value []byte) error {
		switch length := utf8.RuneCountInString(envelope.Text(value)); {
		case value == nil || value[0] != '"':
			return fmt.Errorf("%s must be given, as text in quotes", location)
		case length < minimum:
			return fmt.Errorf("%s must not be empty", location)
		case length > maximum:
			return fmt.Errorf("%s has %d characters, and the service takes %d", location, length, maximum)
		}
		return nil
	}
}

func requireLiteral(expected string) validator {
	return func(location string, value []byte) error {
		if envelope.Text(value) != expected {
			return fmt.Errorf("%s must be %q", location, expected)
		}
		return nil
	}
}

func requireInteger(minimum, maximum float64) validator {
	return func(location string, value []byte) error {
		if n, err := strconv.ParseFloat(string(value), 64); err != nil || n != math.Trunc(n) || n < minimum || n > maximum {
			return fmt.Errorf("%s must be a whole number from %v to %v, without quotes", location, minimum, maximum)
		}
		return nil
	}
}
