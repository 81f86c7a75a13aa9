package memory

import "strings"

// guardAgainstDeletion prevents accidental deletions after an interrupted command, or when every file was
// removed at once. It removes the affected paths from sums and base, so that the next pull restores them.
func (s *Store) guardAgainstDeletion(sums map[string]string) error {
	reason := "a command was cut short; if you meant to delete or empty them, do it again"
	if !s.commandInterrupted {
		if len(sums) > 0 || len(s.base) < 2 {
			return nil
		}
		reason = "all went at once; to empty the store, delete them one at a time"
	}
	emptyDigest := computeDigest(nil)
	for path, sum := range sums {
		previous := s.base[path]
		truncated := sum == emptyDigest && previous.ID != "" && previous.SHA256 != emptyDigest
		if truncated || previous.ID == "" && strings.HasPrefix(path, "/"+downloadPrefix) {
			if err := s.dir.removeFile(path); err != nil {
				return err
			}
			delete(sums, path)
		}
	}
	restoreCount := 0
	for path := range s.base {
		if sums[path] == "" {
			s.markSynced(path, Memory{})
			restoreCount++
		}
	}
	s.commandInterrupted = false
	if restoreCount > 0 {
		s.needsPull = true
		s.addNote("", "had lost %d of its files, which are being restored because %s.", restoreCount, reason)
	}
	return nil
}
