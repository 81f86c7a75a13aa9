// Package apply declares the tools of local MCP servers on an agent, and preserves the agent's other fields.
package apply

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"go.uber.org/zap"

	"github.com/executord/executord/executor/claude/api"
	"github.com/executord/executord/mcpbridge/toolset"
)

const maxAttempts = 6

// Options configure Run.
type Options struct {
	Agent         string
	Model, Effort string // empty keeps the agent's
	DryRun        bool
	Owner         bool // no other client writes to the agent, so no version is sent
	UpdateRosters bool // move the pins of the agent's roster, and those on the agent, to the latest versions
}

// Report describes the changes that were made or, after a dry run, that would be.
type Report struct {
	Agent           string `json:"agent"`
	PreviousVersion int    `json:"previous_version"`
	Version         int    `json:"version"`
	DryRun          bool   `json:"dry_run"`
	Differs         bool   `json:"differs"` // the agent needed an update
	Updated         bool   `json:"updated"`

	ToolChanges
	PreviousModel Model `json:"previous_model"`
	Model         Model `json:"model"`
	Pins          []Pin `json:"pins"`
}

// agent is the subset of the service's agent object that Run reads. Fields that are written back stay raw.
type agent struct {
	ID         string            `json:"id"`
	Version    int               `json:"version"`
	ArchivedAt string            `json:"archived_at"`
	Model      json.RawMessage   `json:"model"`
	Tools      []json.RawMessage `json:"tools"`
	Metadata   map[string]string `json:"metadata"`
	Multiagent json.RawMessage   `json:"multiagent"`
}

// agentUpdate is the body of an update request. The service preserves omitted fields.
type agentUpdate struct {
	Version    int                        `json:"version,omitempty"`
	Tools      []json.RawMessage          `json:"tools,omitzero"`
	Metadata   map[string]*string         `json:"metadata,omitempty"`
	Model      map[string]json.RawMessage `json:"model,omitempty"`
	Multiagent json.RawMessage            `json:"multiagent,omitempty"`
}

func (u agentUpdate) isEmpty() bool {
	return u.Tools == nil && len(u.Metadata) == 0 && u.Model == nil && u.Multiagent == nil
}

// Run applies options. It calls listServers, which starts the servers, only after it has validated the
// agent and the model. A non-nil report with an error describes an update that was made.
func Run(ctx context.Context, client *api.Client, options Options, listServers func() ([]toolset.Status, error)) (*Report, error) {
	initialAgent, err := readAgent(ctx, client, options.Agent)
	if err != nil {
		return nil, err
	}
	if initialAgent.ArchivedAt != "" {
		return nil, api.Invalidf("agent %s is archived and cannot change; name another", initialAgent.ID)
	}
	if err := checkEffort(ctx, client, initialAgent, options); err != nil {
		return nil, err
	}
	servers, err := listServers()
	if err != nil {
		return nil, err
	}
	var report *Report
	savedAgent, err := updateAgent(ctx, client, options.Agent, options, func(current agent) (agentUpdate, error) {
		change, plannedReport, err := planUpdate(ctx, client, current, servers, options)
		// An empty change after a failed attempt means that the attempt took effect, so its report is retained.
		if report == nil || !change.isEmpty() {
			report = plannedReport
		}
		return change, err
	})
	if err != nil {
		return nil, err
	}
	report.Version = savedAgent.Version
	if options.DryRun && report.Differs {
		savedAgent.Version++ // the version that coordinators' pins would be compared with
	} else if !options.DryRun {
		report.Updated = report.Differs && savedAgent.Version != report.PreviousVersion
		report.Model = decodeModel(savedAgent.Model)
		if err := report.Model.verifyEffort(options); err != nil {
			return report, err
		}
		if err := checkPins(savedAgent, report.Pins); err != nil {
			return report, err
		}
	}
	pins, err := updateCoordinators(ctx, client, savedAgent, options)
	report.Pins = append(report.Pins, pins...)
	return report, err
}

func planUpdate(
	ctx context.Context, client *api.Client, current agent, servers []toolset.Status, options Options,
) (change agentUpdate, report *Report, err error) {
	report = &Report{Agent: current.ID, PreviousVersion: current.Version, DryRun: options.DryRun, PreviousModel: decodeModel(current.Model)}
	change.Tools, report.ToolChanges, err = mergeTools(current, servers)
	if err != nil {
		return change, nil, err
	}
	change.Metadata, err = diffServerKeys(current.Metadata, servers)
	if err != nil {
		return change, nil, err
	}
	change.Model, report.Model = mergeModel(current.Model, options)
	report.Pins, err = readPins(ctx, client, current, options.UpdateRosters)
	if err != nil {
		return change, nil, err
	}
	change.Multiagent = updatePins(current, report.Pins, !change.isEmpty())
	report.Differs = !change.isEmpty()
	return change, report, nil
}

func readAgent(ctx context.Context, client *api.Client, id string) (a agent, err error) {
	if err := client.Get(ctx, api.Path("agents", id), nil, &a); api.Status(err) == http.StatusNotFound {
		return a, fmt.Errorf("no agent %s: %w; check the id, and that the key is of its workspace", id, err)
	} else if err != nil {
		return a, fmt.Errorf("read agent %s: %w", id, err)
	}
	return a, nil
}

// updateAgent reads the agent id, calls plan and saves the change. After a version conflict or an ambiguous
// failure it starts again from the read, so that it never overwrites another client's change.
func updateAgent(ctx context.Context, client *api.Client, id string, options Options, plan func(agent) (agentUpdate, error)) (agent, error) {
	delays := api.NewBackoff()
	for attempt := 1; ; attempt++ {
		current, err := readAgent(ctx, client, id)
		if err != nil {
			return agent{}, err
		}
		change, err := plan(current)
		if err != nil || change.isEmpty() || options.DryRun {
			return current, err
		}
		if !options.Owner {
			change.Version = current.Version
		}
		var savedAgent agent
		err = client.DoOnce(ctx, api.Request{Method: http.MethodPost, Path: api.Path("agents", id), Body: change}, &savedAgent)
		if err == nil {
			client.Log().Info("agent updated",
				zap.String("agent", id), zap.Int("from_version", current.Version), zap.Int("version", savedAgent.Version))
			return savedAgent, nil
		}
		if retryable := api.Status(err) == http.StatusConflict || api.IsTransient(err); !retryable || attempt == maxAttempts {
			return agent{}, fmt.Errorf("update agent %s: %w", id, err)
		}
		if err := client.WaitForRetry(ctx, delays, err); err != nil {
			return agent{}, err
		}
	}
}
