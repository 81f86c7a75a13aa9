package host_test

import (
	"fmt"
	"testing"

	"github.com/executord/executord/executor/host"
	"github.com/executord/executord/executor/host/tools"
	"github.com/executord/executord/sandbox"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/hostkit"
	"github.com/executord/executord/test/support/testkit"
)

func TestMountsAreIsolatedPerSession(t *testing.T) {
	for _, mode := range []string{"auto", "off"} {
		home := hostkit.NewDir(t)
		m := hostkit.NewMachine(t, host.Options{Home: home, Settings: hostkit.LoadSettings(t, "sandbox: {mode: "+mode+"}")})
		for _, id := range []string{"first", "second"} {
			session := hostkit.OpenSession(t, m, id)
			runTool := func(input tools.Input) string {
				return fmt.Sprint(session.Tools().Run(testkit.Context(t), input, tools.Call{}).Content)
			}
			hostkit.WriteFile(t, home+"/stores/"+id+"/notes/a", "of "+id+"\n")
			hostkit.WriteFile(t, home+"/stores/"+id+"/rules/a", "fixed\n")
			notes, err := session.Mount("/mnt/memory/notes", home+"/stores/"+id+"/notes", false)
			assert.NoError(t, err)
			rules, err := session.Mount("/mnt/memory/rules", home+"/stores/"+id+"/rules", true)
			assert.NoError(t, err)
			if (notes == "/mnt/memory/notes") != (m.Sandbox().Tier == sandbox.TierNamespaces) {
				t.Errorf("in the tier %s the path is %s", m.Sandbox().Tier, notes)
			}
			assert.Contains(t, runTool(tools.Write{Path: notes + "/b", Content: new("by a tool\n")}), "wrote")
			assert.Contains(t, runTool(tools.Bash{Command: "cat " + notes + "/* " + rules + "/a"}), "of "+id+"\nby a tool\nfixed")
			assert.Contains(t, runTool(tools.Grep{Pattern: "of " + id, Path: notes}), notes+"/a")
			if m.Sandbox().Isolates() {
				assert.Contains(t, runTool(tools.Write{Path: rules + "/a", Content: new("")}), "outside what this session may write")
				assert.Contains(t, runTool(tools.Bash{Command: "touch " + rules + "/b || echo refused"}), "refused")
				if canRead(hostkit.StartServer(t, session, newFakeEntry(t, "a")), notes+"/a") {
					t.Error("a server can read the mount")
				}
			}
		}
	}
}
