package watch

import "strings"

// Limits on the buffered text of messages being generated. A preview stops growing at a limit.
const (
	maxPreviews      = 64
	maxPreviewBlocks = 1024
	maxPreviewBytes  = 1 << 20
)

// Preview is an update to a message being generated. It may have gaps; only the stored message is authoritative.
type Preview struct {
	ID     string
	Agent  string // empty on the primary thread
	Delta  string // the latest delta
	Block  string // the accumulated text of the delta's block
	Closed bool   // the message was stored or abandoned
}

type draft struct {
	thread *thread
	blocks map[int]*strings.Builder
	size   int
}

// previewSet is the open drafts, by event id. A nil *previewSet is empty and ignores updates.
type previewSet struct {
	onPreview func(Preview)
	drafts    map[string]*draft
}

func (p *previewSet) applyDelta(t *thread, id string, event Event) {
	if p == nil {
		return
	}
	d := p.drafts[id]
	if d == nil && event.Type == "event_start" && len(p.drafts) < maxPreviews {
		p.drafts[id] = &draft{thread: t, blocks: map[int]*strings.Builder{}}
	}
	text, index := event.fields.Delta.Content.Text, event.fields.Delta.Index
	if d == nil || text == "" || d.size > maxPreviewBytes || len(d.blocks) > maxPreviewBlocks {
		return
	}
	if d.blocks[index] == nil {
		d.blocks[index] = &strings.Builder{}
	}
	d.blocks[index].WriteString(text)
	d.size += len(text)
	p.onPreview(Preview{ID: id, Agent: t.agent, Delta: text, Block: d.blocks[index].String()})
}

func (p *previewSet) close(id string) {
	if p != nil && p.drafts[id] != nil {
		delete(p.drafts, id)
		p.onPreview(Preview{ID: id, Closed: true})
	}
}

// closeAll closes the drafts of t, or of every thread if t is nil.
func (p *previewSet) closeAll(t *thread) {
	if p == nil {
		return
	}
	for id, d := range p.drafts {
		if t == nil || d.thread == t {
			p.close(id)
		}
	}
}
