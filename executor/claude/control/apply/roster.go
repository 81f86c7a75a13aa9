package apply

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"

	"github.com/executord/executord/executor/claude/api"
	"github.com/executord/executord/proto/envelope"
)

// Pin is a coordinator's reference to a version of a subagent other than the latest.
type Pin struct {
	Coordinator string `json:"coordinator"`
	Subagent    string `json:"subagent"`
	Pinned      int    `json:"pinned"`
	Latest      int    `json:"latest"`
	Moved       bool   `json:"moved"` // to Latest
}

// rosterEntry is an element of a coordinator's roster, which is the service's term for its list of subagents.
type rosterEntry struct {
	Type    string `json:"type"`
	ID      string `json:"id,omitzero"`
	Version int    `json:"version,omitzero"`
}

// mapRosterEntries returns multiagent with each entry that has an id replaced by transform's result, or
// unchanged if that is nil. It visits the rosters of both multiagent types in document order.
func mapRosterEntries(multiagent []byte, transform func(rosterEntry) *rosterEntry) []byte {
	mapList := func(list []byte) []byte {
		elements := envelope.Decode[[]json.RawMessage](list)
		if len(elements) == 0 {
			return list
		}
		for i, raw := range elements {
			var entry rosterEntry
			if envelope.Unmarshal(raw, &entry) != nil || entry.ID == "" {
				continue
			}
			if replacement := transform(entry); replacement != nil {
				elements[i] = envelope.Marshal(replacement)
			}
		}
		return envelope.Marshal(elements)
	}
	return mapMembers(multiagent, func(name string, value []byte) []byte {
		if name == "agents" {
			return mapList(value)
		}
		return mapMembers(value, func(name string, value []byte) []byte {
			if name == "predefined_agents" {
				return mapList(value)
			}
			return value
		})
	})
}

// mapMembers applies transform to each member of object, preserving order. Any other JSON value is returned unchanged.
func mapMembers(object []byte, transform func(name string, value []byte) []byte) []byte {
	var result envelope.Object
	for name, value := range envelope.Members(object) {
		result.Add(name, transform(name, value))
	}
	if result.Empty() {
		return object
	}
	return result.Bytes()
}

func listRosterEntries(multiagent []byte) (entries []rosterEntry) {
	mapRosterEntries(multiagent, func(entry rosterEntry) *rosterEntry {
		entries = append(entries, entry)
		return nil
	})
	return entries
}

// readPins returns the entries of coordinator's roster that have a later version.
func readPins(ctx context.Context, client *api.Client, coordinator agent, move bool) ([]Pin, error) {
	pins := []Pin{}
	for _, m := range listRosterEntries(coordinator.Multiagent) {
		if m.ID == coordinator.ID {
			continue
		}
		latest, err := readAgent(ctx, client, m.ID)
		if err != nil {
			return nil, fmt.Errorf("check the roster of %s: %w", coordinator.ID, err)
		}
		if pin := (Pin{coordinator.ID, m.ID, m.Version, latest.Version, move}); pin.Pinned != pin.Latest && !slices.Contains(pins, pin) {
			pins = append(pins, pin)
		}
	}
	return pins, nil
}

// updatePins returns coordinator's multiagent with pins moved, or nil if it need not be sent. An entry for the
// coordinator itself is updated with each save; otherwise subagents of that entry would lack the new tools.
func updatePins(coordinator agent, pins []Pin, isSaving bool) json.RawMessage {
	changed := false
	multiagent := mapRosterEntries(coordinator.Multiagent, func(entry rosterEntry) *rosterEntry {
		if entry.ID == coordinator.ID {
			changed = changed || isSaving
			return &rosterEntry{Type: "self"}
		}
		index := slices.IndexFunc(pins, func(pin Pin) bool { return pin.Moved && pin.Subagent == entry.ID })
		if index < 0 {
			return nil
		}
		changed = true
		return &rosterEntry{Type: "agent", ID: entry.ID, Version: pins[index].Latest}
	})
	if !changed {
		return nil
	}
	return multiagent
}

// checkPins verifies that the roster of saved has the versions in pins.
func checkPins(savedAgent agent, pins []Pin) error {
	for _, m := range listRosterEntries(savedAgent.Multiagent) {
		for _, pin := range pins {
			if pin.Moved && pin.Subagent == m.ID && m.Version < pin.Latest {
				return fmt.Errorf("the service left %s on version %d of %s, not %d", savedAgent.ID, m.Version, m.ID, pin.Latest)
			}
		}
	}
	return nil
}

// updateCoordinators returns the pins on older versions of subagent, and moves them if options.UpdateRosters is set.
func updateCoordinators(ctx context.Context, client *api.Client, subagent agent, options Options) (pins []Pin, err error) {
	for candidate, err := range api.List[agent](ctx, client, api.Path("agents"), url.Values{"limit": {"100"}}) {
		if api.IsInvalid(err) && !options.UpdateRosters {
			break // the pins are only informational here
		} else if err != nil {
			return pins, fmt.Errorf("look for coordinators that use %s: %w", subagent.ID, err)
		}
		for _, m := range listRosterEntries(candidate.Multiagent) {
			pin := Pin{candidate.ID, m.ID, m.Version, subagent.Version, false}
			if candidate.ID != subagent.ID && m.ID == subagent.ID && m.Version < subagent.Version && !slices.Contains(pins, pin) {
				pins = append(pins, pin)
			}
		}
	}
	if !options.UpdateRosters {
		return pins, nil
	}
	for i, pin := range pins {
		pin.Moved = true
		// options.Owner applies to the subagent, not to its coordinators.
		savedAgent, err := updateAgent(ctx, client, pin.Coordinator, Options{DryRun: options.DryRun}, func(current agent) (agentUpdate, error) {
			return agentUpdate{Multiagent: updatePins(current, []Pin{pin}, false)}, nil
		})
		if err == nil && !options.DryRun {
			err = checkPins(savedAgent, []Pin{pin})
		}
		if err != nil {
			return pins, err
		}
		pins[i] = pin
	}
	return pins, nil
}
