package fakeclaude

import (
	"archive/zip"
	"bytes"
	"io"
	"maps"
	"net/http"
	"slices"
)

type skill struct {
	version Object
	archive []byte
}

// AddSkill stores a skill as a zip archive of files under the directory name, and returns its entry for an agent's skills.
func (s *Service) AddSkill(name string, files map[string]string) Object {
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	for _, path := range slices.Sorted(maps.Keys(files)) {
		file, err := writer.Create(name + "/" + path)
		if err != nil {
			panic(err)
		}
		_, _ = io.WriteString(file, files[path]) // an in-memory write cannot fail
	}
	writer.Close()
	return s.AddSkillArchive(name, archive.Bytes())
}

// AddSkillArchive is AddSkill with the download's exact bytes.
func (s *Service) AddSkillArchive(name string, archive []byte) (entry Object) {
	s.mutate(func() {
		id, version := s.newID("skill"), s.newID("skillver")
		s.skills[id] = skill{archive: archive, version: Object{"type": "skill_version", "id": version, "skill_id": id,
			"name": name, "description": "The skill " + name, "created_at": now()}}
		entry = Object{"type": "custom", "skill_id": id, "version": "latest"}
	})
	return entry
}

func (s *Service) registerSkillRoutes() {
	const route = "GET /v1/skills/{skill_id}/versions/{version}"
	onSkill := func(reply func(skill) any) handler {
		return func(c *apiRequest) (any, *apiError) {
			storedSkill, ok := s.skills[c.PathValue("skill_id")]
			if version := c.PathValue("version"); !ok || version != "latest" && version != storedSkill.version["id"] {
				return nil, newAPIError(404, "skill version not found")
			}
			return reply(storedSkill), nil
		}
	}
	s.handle(route, anyKey, onSkill(func(storedSkill skill) any { return storedSkill.version }))
	s.handle(route+"/content", anyKey, onSkill(func(storedSkill skill) any {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/zip")
			_, _ = w.Write(storedSkill.archive) // the client may have disconnected
		})
	}))
}
