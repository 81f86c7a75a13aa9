package host

import "go.uber.org/zap"

// reportCreatedDir reports that dir, which a config or the settings grant, was missing and has been created.
func (s *Session) reportCreatedDir(dir string) {
	if entry := s.log.Check(zap.InfoLevel, "created a missing directory"); entry != nil {
		entry.Write(zap.String("path", dir))
	} else if onNotice := s.machine.options.OnNotice; onNotice != nil {
		onNotice("created the missing directory " + dir)
	}
}
