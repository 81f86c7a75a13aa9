package process

// Ring is a ring buffer of the last bytes of a stream, addressed by stream offset. It grows on
// demand, up to Capacity. It is not safe for concurrent use.
type Ring struct {
	Capacity int
	data     []byte // the byte at offset n is data[n%Capacity]
	end      int64
}

// Start returns the offset of the oldest buffered byte.
func (r *Ring) Start() int64 { return r.end - int64(len(r.data)) }

// End returns the total number of bytes appended.
func (r *Ring) End() int64 { return r.end }

// Append adds p, and overwrites the oldest bytes when the buffer is full.
func (r *Ring) Append(p []byte) {
	appendCount := min(len(p), r.Capacity-len(r.data))
	r.data = append(r.data, p[:appendCount]...)
	r.end += int64(appendCount)
	for p = p[appendCount:]; len(p) > 0; {
		n := copy(r.data[r.end%int64(r.Capacity):], p)
		r.end += int64(n)
		p = p[n:]
	}
}

// Copy returns up to limit bytes from an offset between Start and End.
func (r *Ring) Copy(from int64, limit int) []byte {
	out := make([]byte, min(r.end-from, int64(limit)))
	if len(out) > 0 {
		n := copy(out, r.data[from%int64(r.Capacity):])
		copy(out[n:], r.data)
	}
	return out
}

// Discard frees the buffer. Append must not be called afterwards.
func (r *Ring) Discard() { r.data = nil }
