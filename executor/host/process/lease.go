package process

// LeaseCheck returns an error once this machine may no longer start work for a session. It must be cheap,
// must not block, and must read the clock itself: after a suspend, buffered input is read before any timer fires.
type LeaseCheck func() error

// Err calls c. A nil LeaseCheck never fails.
func (c LeaseCheck) Err() error {
	if c == nil {
		return nil
	}
	return c()
}
