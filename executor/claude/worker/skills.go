package worker

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/executord/executord/executor/claude/api"
	"github.com/executord/executord/executor/claude/worker/internal/skills"
)

const (
	skillTimeout         = 2 * time.Minute
	maxParallelDownloads = 4
)

// installSkills installs the skills of agents. A failure becomes a note for the model and does not end the session.
func (rt *sessionRuntime) installSkills(ctx context.Context, agents []agent) {
	var downloads errgroup.Group
	downloads.SetLimit(maxParallelDownloads)
	seen := map[string]bool{} // only the first version of each skill is installed
	for _, agent := range agents {
		for _, skill := range agent.Skills {
			if seen[skill.ID] {
				continue
			}
			seen[skill.ID] = true
			downloads.Go(func() error {
				if err := rt.installSkill(ctx, skill); err != nil && ctx.Err() == nil {
					rt.log.Warn("could not install a skill", zap.String("skill", skill.ID), zap.Error(err))
					rt.addNotes(fmt.Sprintf("[The skill %s is not installed: %v]", skill.ID, err))
				}
				return nil
			})
		}
	}
	_ = downloads.Wait() // every goroutine returns nil
}

func (rt *sessionRuntime) installSkill(ctx context.Context, skill skillRef) error {
	ctx, cancel := context.WithTimeout(ctx, skillTimeout)
	defer cancel()
	client := rt.client()
	var version struct{ ID, Name string }
	if err := client.Get(ctx, api.Path("skills", skill.ID, "versions", cmp.Or(skill.Version, "latest")), nil, &version); err != nil {
		return err
	}
	name := cmp.Or(version.Name, skill.ID)
	rt.mu.Lock()
	isDuplicate := slices.Contains(rt.skills, name)
	rt.skills = append(rt.skills, name)
	rt.mu.Unlock()
	if isDuplicate {
		return fmt.Errorf("another skill is called %s too", name)
	}
	return client.Retry(ctx, func() error {
		var download *http.Response
		if err := client.SDK.Get(ctx, api.Path("skills", skill.ID, "versions", version.ID, "content"), nil, &download,
			option.WithHeader("Accept", "application/binary")); err != nil {
			return client.WrapError(err)
		}
		defer download.Body.Close()
		archive, err := io.ReadAll(io.LimitReader(download.Body, skills.MaxArchiveBytes+1))
		if err != nil {
			return client.WrapError(err)
		}
		return skills.Install(rt.workspace, name, archive)
	})
}

func (rt *sessionRuntime) removeSkills() {
	for _, name := range rt.skills {
		if err := skills.Remove(rt.workspace, name); err != nil {
			rt.log.Warn("could not remove a skill", zap.String("skill", name), zap.Error(err))
		}
	}
}
