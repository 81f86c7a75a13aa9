package fakeclaude

import (
	"maps"
	"slices"
)

func newEnvironment(id, name string) Object {
	return Object{"type": "environment", "id": id, "name": name, "description": nil, "metadata": Object{},
		"config": Object{"type": "self_hosted"}, "created_at": now(), "updated_at": now(), "archived_at": nil}
}

// AddEnvironment creates a self-hosted environment, and returns its ID.
func (s *Service) AddEnvironment(name string) (id string) {
	s.mutate(func() {
		id = s.newID("env")
		s.environments[id] = newEnvironment(id, name)
		s.publishWebhook("environment.created", id)
	})
	return id
}

// RenameEnvironment sets an environment's name. Passing the current name changes only updated_at.
func (s *Service) RenameEnvironment(id, name string) {
	s.mutate(func() {
		maps.Copy(s.environments[id], Object{"name": name, "updated_at": now()})
		s.publishWebhook("environment.updated", id)
	})
}

// Archive archives an environment, a memory store or a session. It emits no session event.
func (s *Service) Archive(id string) {
	s.mutate(func() {
		kind, resource := s.getResource(id)
		maps.Copy(resource, Object{"archived_at": now(), "updated_at": now()})
		if kind == "session" {
			resource["status"] = "terminated"
		}
		s.publishWebhook(kind+".archived", id)
	})
}

// Delete deletes an environment, a memory store or a session.
func (s *Service) Delete(id string) {
	s.mutate(func() {
		kind, _ := s.getResource(id)
		if session := s.sessions[id]; session != nil {
			s.terminateSession(session, "session.deleted")
			session.deleted = true
		}
		delete(s.environments, id)
		delete(s.stores, id)
		s.publishWebhook(kind+".deleted", id)
	})
}

func (s *Service) getResource(id string) (kind string, resource Object) {
	if session := s.sessions[id]; session != nil {
		return "session", session.resource
	}
	if store := s.stores[id]; store != nil {
		return "memory_store", store.resource
	}
	return "environment", mustSucceed(s.getEnvironment(id))
}

func (s *Service) getEnvironment(id string) (Object, *apiError) {
	if s.environments[id] == nil {
		return nil, newAPIError(404, "environment not found")
	}
	return s.environments[id], nil
}

func (s *Service) registerEnvironmentRoutes() {
	s.handle("GET /v1/environments", apiKey, func(c *apiRequest) (any, *apiError) {
		return s.listResources(c, slices.Collect(maps.Values(s.environments)))
	})
	s.handle("GET /v1/environments/{environment_id}", apiKey, func(c *apiRequest) (any, *apiError) {
		return s.getEnvironment(c.PathValue("environment_id"))
	})
}
