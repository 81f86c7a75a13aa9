package apply

import "fmt"

// FormatLines returns the human-readable report. Names and reasons in it are unescaped text from the servers.
func (r *Report) FormatLines() (lines []string) {
	addLine := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	for i, names := range [][]string{r.Added, r.Changed, r.Removed} {
		for _, name := range names {
			addLine("%c %s", "+~-"[i], name)
		}
	}
	if r.Model != r.PreviousModel {
		addLine("~ model: %s (was %s)", r.Model, r.PreviousModel)
	}
	for _, note := range r.Adapted {
		addLine("adapted %s: %s", note.Name, note.Reason)
	}
	for _, note := range r.Excluded {
		addLine("left out of %s: %s", note.Name, note.Reason)
	}
	for _, note := range r.Failed {
		addLine("failed %s, whose declared tools are kept: %s", note.Name, note.Reason)
	}
	for _, pin := range r.Pins {
		if pin.Moved {
			addLine("~ roster of %s: %s at version %d (was %d)", pin.Coordinator, pin.Subagent, pin.Latest, pin.Pinned)
		} else {
			addLine("coordinator %s stays on version %d of %s, not %d; --update-rosters moves it",
				pin.Coordinator, pin.Pinned, pin.Subagent, pin.Latest)
		}
	}
	outcome := fmt.Sprintf("is up to date at version %d", r.Version)
	if r.DryRun {
		outcome = fmt.Sprintf("stays at version %d (dry run)", r.Version)
	} else if r.Updated {
		outcome = fmt.Sprintf("went from version %d to %d", r.PreviousVersion, r.Version)
	}
	addLine("%s %s: %d added, %d changed, %d removed, %d unchanged, %d not ours and kept",
		r.Agent, outcome, len(r.Added), len(r.Changed), len(r.Removed), r.Unchanged, r.Unmanaged)
	return lines
}
