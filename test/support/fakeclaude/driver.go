package fakeclaude

import "context"

// SessionDriver is a session whose model a test controls step by step, from the test's goroutine.
type SessionDriver struct {
	ID string

	s     *Service
	ctx   context.Context
	steps chan func(*Turn) // nil ends the turn
}

// AddSessionDriver is AddSession with a SessionDriver as the model. Once ctx is done, its methods
// return immediately and no Result is Completed.
func (s *Service) AddSessionDriver(ctx context.Context, options SessionOptions) *SessionDriver {
	p := &SessionDriver{s: s, ctx: ctx, steps: make(chan func(*Turn))}
	options.Model = func(turn *Turn) {
		for {
			select {
			case step := <-p.steps:
				if step == nil {
					return
				}
				step(turn)
			case <-s.ctx.Done():
				return
			}
		}
	}
	p.ID = s.AddSession(options)
	return p
}

// RunStep starts step once the previous step has finished. It does not wait for step to finish.
func (p *SessionDriver) RunStep(step func(*Turn)) {
	select {
	case p.steps <- step:
	case <-p.ctx.Done():
	}
}

// StartCalls issues calls in one step. The returned function waits for their results.
func (p *SessionDriver) StartCalls(calls ...Call) (wait func() []Result) {
	done := make(chan []Result, 1)
	p.RunStep(func(turn *Turn) { done <- turn.CallAll(calls...) })
	return func() []Result {
		select {
		case results := <-done:
			return results
		case <-p.ctx.Done():
			return make([]Result, len(calls))
		}
	}
}

// Call makes one call, and waits for its result.
func (p *SessionDriver) Call(name, input string) Result {
	return p.StartCalls(Call{Name: name, Input: input})()[0]
}

// EndTurn returns once the session is idle. A message starts the next turn.
func (p *SessionDriver) EndTurn() {
	p.RunStep(nil)
	_ = p.s.WaitForIdle(p.ctx, p.ID) // the test's next check fails
}
