package fakeclaude

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"
)

const sdkModule = "github.com/anthropics/anthropic-sdk-go/v2"

// spec is the SDK's OpenAPI file.
type spec struct {
	Paths      map[string]map[string]*operation
	Components struct {
		Schemas   map[string]json.RawMessage
		Responses map[string]*payload
	}

	compiled sync.Map // pointer → *jsonschema.Resolved
}

type operation struct {
	Parameters  []struct{ Name, In string }
	RequestBody *payload
	Responses   map[string]*payload
}

type payload struct {
	Ref     string `json:"$ref"`
	Content map[string]struct{ Schema json.RawMessage }
}

// sample is a body that the fake sent, and the pointer to its schema: a component's name, or
// "METHOD /path STATUS", with "request" in place of a status for a request's body.
type sample struct{ pointer, body string }

// SpecFile returns the OpenAPI file's path. FAKECLAUDE_SPEC overrides it, for machines without Go.
func SpecFile() (string, error) {
	if path := os.Getenv("FAKECLAUDE_SPEC"); path != "" {
		return path, nil
	}
	var module struct{ Dir string }
	out, err := exec.Command("go", "mod", "download", "-json", sdkModule).Output()
	if err == nil {
		err = json.Unmarshal(out, &module)
	}
	if err != nil {
		return "", fmt.Errorf("find %s (run inside this module, with go on PATH): %w %s", sdkModule, err, out)
	}
	return filepath.Join(module.Dir, "scripts", "mock-spec.json.gz"), nil
}

var loadSpec = sync.OnceValues(func() (*spec, error) {
	path, err := SpecFile()
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	s := &spec{}
	return s, json.NewDecoder(unzipped).Decode(s)
})

// operation looks up a route such as "GET /v1/agents/{agent_id}".
func (s *spec) operation(route string) *operation {
	method, path, _ := strings.Cut(route, " ")
	return s.Paths[path+"?beta=true"][strings.ToLower(method)]
}

func (s *spec) schema(pointer string) json.RawMessage {
	space := strings.LastIndex(pointer, " ")
	if space < 0 {
		return s.Components.Schemas[pointer]
	}
	op, part := s.operation(pointer[:space]), pointer[space+1:]
	body := op.Responses[part]
	if part == "request" {
		body = op.RequestBody
	} else if status, _ := strconv.Atoi(part); body == nil && status >= 400 {
		return s.Components.Schemas["BetaErrorResponse"]
	}
	if name, ok := strings.CutPrefix(body.Ref, "#/components/responses/"); ok {
		body = s.Components.Responses[name]
	}
	return body.Content["application/json"].Schema
}

var reference = regexp.MustCompile(`"#/components/schemas/([^"]+)"`)

// compile bundles the schema at pointer and its transitive references into one document.
func (s *spec) compile(pointer string) (*jsonschema.Resolved, error) {
	if cached, ok := s.compiled.Load(pointer); ok {
		return cached.(*jsonschema.Resolved), nil
	}
	defs := map[string]*jsonschema.Schema{}
	var add func(name string, raw []byte) error
	add = func(name string, raw []byte) error {
		defs[name] = &jsonschema.Schema{}
		if err := json.Unmarshal(reference.ReplaceAll(raw, []byte(`"#/$$defs/$1"`)), defs[name]); err != nil {
			return fmt.Errorf("schema %s: %w", name, err)
		}
		for _, match := range reference.FindAllSubmatch(raw, -1) {
			if name := string(match[1]); defs[name] == nil {
				if err := add(name, s.Components.Schemas[name]); err != nil {
					return err
				}
			}
		}
		return nil
	}
	if err := add("body", s.schema(pointer)); err != nil {
		return nil, err
	}
	resolved, err := (&jsonschema.Schema{Ref: "#/$defs/body", Defs: defs}).Resolve(nil)
	if err == nil {
		s.compiled.Store(pointer, resolved)
	}
	return resolved, err
}

func (s *spec) validate(pointer string, body []byte) error {
	schema, err := s.compile(pointer)
	if err != nil {
		return err
	}
	var value any
	if err := json.Unmarshal(body, &value); err != nil {
		return err
	}
	return schema.Validate(value)
}
