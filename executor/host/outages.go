package host

import (
	"maps"
	"sync"

	"github.com/executord/executord/mcpbridge"
)

// outageTracker is the executor's only record of which outages have been reported. It is indexed by
// server key: a key outlives a Server, so an outage of one Server may end when its replacement starts.
type outageTracker struct {
	onHealth func(mcpbridge.Health)

	mu            sync.Mutex
	reportedByKey map[string]mcpbridge.Outage // the current outages
}

// recordHealth records health and calls onHealth, unless server is retired or health is already
// reported. It returns whether health was recorded. server is nil for an entry that has no Server.
func (o *outageTracker) recordHealth(server *Server, health mcpbridge.Health) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case server != nil && server.isRetired.Load(), o.reportedByKey[health.Key] == health.Outage:
		return false
	case health.Available:
		delete(o.reportedByKey, health.Key)
	default:
		o.reportedByKey[health.Key] = health.Outage
	}
	if o.onHealth != nil {
		o.onHealth(health)
	}
	return true
}

// recordRejected records the outages of entries that have no Server.
func (o *outageTracker) recordRejected(rejected []mcpbridge.Health) {
	for _, health := range rejected {
		o.recordHealth(nil, health)
	}
}

// retainKeys discards the outage of every key that is in neither indexByKey nor rejected.
func (o *outageTracker) retainKeys(indexByKey map[string]int, rejected []mcpbridge.Health) {
	rejectedKeys := make(map[string]bool, len(rejected))
	for _, health := range rejected {
		rejectedKeys[health.Key] = true
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.reportedByKey, func(key string, _ mcpbridge.Outage) bool {
		_, hasServer := indexByKey[key]
		return !hasServer && !rejectedKeys[key]
	})
}
