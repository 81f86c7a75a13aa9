package fakebma

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/google/jsonschema-go/jsonschema"
	"go.yaml.in/yaml/v4"
)

//go:embed schemas.yaml
var schemasYAML []byte

var loadSchemas = sync.OnceValue(func() map[string]*jsonschema.Resolved {
	var definitions map[string]any
	if err := yaml.Unmarshal(schemasYAML, &definitions); err != nil {
		panic(err)
	}
	resolved := map[string]*jsonschema.Resolved{}
	for name, schemaName := range definitions {
		schema := decodeJSON[jsonschema.Schema](encodeJSON(expandSchema(schemaName, definitions)))
		var err error
		resolved[name], err = schema.Resolve(nil)
		if err != nil {
			panic(err)
		}
	}
	return resolved
})

// expandSchema converts the shorthand of schemas.yaml to a JSON Schema.
func expandSchema(definition any, definitions map[string]any) map[string]any {
	if name, ok := definition.(string); ok {
		return expandSchema(definitions[name], definitions)
	}
	schema := map[string]any{}
	for keyword, value := range definition.(map[string]any) {
		switch keyword {
		case "items":
			value = expandSchema(value, definitions)
		case "oneOf", "anyOf":
			var choices []any
			for _, choice := range value.([]any) {
				choices = append(choices, expandSchema(choice, definitions))
			}
			value = choices
		case "properties":
			properties, required := map[string]any{}, []string{}
			for name, property := range value.(map[string]any) {
				name, optional := strings.CutSuffix(name, "?")
				properties[name] = expandSchema(property, definitions)
				if !optional {
					required = append(required, name)
				}
			}
			value, schema["type"], schema["required"], schema["additionalProperties"] = properties, "object", required, false
		}
		schema[keyword] = value
	}
	return schema
}

// validateJSON checks text against the schema with the given name.
func validateJSON(schemaName string, text []byte) error {
	schema := loadSchemas()[schemaName]
	if schema == nil {
		return fmt.Errorf("the protocol does not allow %q from an executor", schemaName)
	}
	if !utf8.Valid(text) {
		return fmt.Errorf("%s is not UTF-8: %.500q", schemaName, text)
	}
	var value any
	err := json.Unmarshal(text, &value)
	if err == nil {
		err = schema.Validate(value)
	}
	if err != nil {
		return fmt.Errorf("%s does not match its schema: %.500s\n%.2000s", schemaName, err.Error(), text)
	}
	return nil
}

func encodeJSON(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}

// decodeJSON decodes text that has been validated. A member of the wrong type was already reported, and is left zero.
func decodeJSON[T any](text []byte) (value T) {
	_ = json.Unmarshal(text, &value)
	return value
}
