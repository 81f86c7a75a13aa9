package gateway

import (
	"slices"

	"github.com/executord/executord/mcpbridge/config"
)

// checkInput rejects a tool's input that contains a mask which this session has emitted, here or on
// its machine. Each side checks its own masks, but the result of a URL server can be sent to a
// tool of the machine, and the reverse.
func (s *Session) checkInput(input []byte) error {
	if err := s.redactor.CheckJSONInput(input); err != nil {
		return err
	}
	if embedded := s.plane.machines.getEmbedded(); embedded != nil {
		if session := embedded.Session(s.id); session != nil {
			return session.Redactor().CheckJSONInput(input)
		}
	}
	return nil
}

// observeMasks records the masks in a result for checkInput, if the machine is another process and
// some server's calls do not pass through it.
func (s *Session) observeMasks(result []byte) {
	isRemote := func(server config.Server) bool { return !server.OnMachine() }
	if !s.plane.usesEmbeddedMachine() && slices.ContainsFunc(s.Config().Servers, isRemote) {
		s.redactor.ObserveMasks(result)
	}
}
