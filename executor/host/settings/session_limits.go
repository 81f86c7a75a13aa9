package settings

import (
	"github.com/executord/executord/mcpbridge/config/document"
	"github.com/executord/executord/sandbox"
)

const minSessionCPU, maxSessionCPU = 0.01, 4096

func (p *parser) parseSessionLimits(n *document.Node) sandbox.SessionLimits {
	p.CheckObject(n, "memory", "processes", "cpu", "disk")
	limits := sandbox.SessionLimits{
		Memory: p.parseSize(n.Get("memory")), Processes: p.PositiveInt(n.Get("processes"), 0), Disk: p.parseSize(n.Get("disk")),
	}
	if cpu := n.Get("cpu"); cpu != nil {
		var unit string
		if limits.CPU, unit = splitUnit(cpu.Text); unit != "" || limits.CPU < minSessionCPU || limits.CPU > maxSessionCPU {
			p.Fail(cpu, "is not a number of CPUs from %v to %v; write it without a unit, as in 2 or 0.5", minSessionCPU, maxSessionCPU)
		}
	}
	return limits
}
