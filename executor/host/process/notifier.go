package process

// Notifier broadcasts state changes to waiters. The caller must guard it with a mutex. Its zero value is usable.
type Notifier struct{ changed chan struct{} }

// Next returns a channel that the next Notify closes.
func (n *Notifier) Next() <-chan struct{} {
	if n.changed == nil {
		n.changed = make(chan struct{})
	}
	return n.changed
}

// Notify wakes every waiter.
func (n *Notifier) Notify() {
	if n.changed != nil {
		close(n.changed)
		n.changed = nil
	}
}
