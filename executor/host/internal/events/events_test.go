package events

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/executord/executord/sandbox"
	"github.com/executord/executord/secrets"
	"github.com/executord/executord/test/support/assert"
)

func newConnection(protocol, target string) sandbox.Event {
	return sandbox.Event{Operation: sandbox.OperationConnect, Protocol: protocol, Target: target}
}

func newReadDenial(path string) sandbox.Event {
	return sandbox.Event{Operation: sandbox.OperationRead, Target: path, Denied: true}
}

// collectRecords returns the records of the events that produce adds, in virtual time.
func collectRecords(t *testing.T, produce func(*Stream)) (records []Record, totals Totals) {
	synctest.Test(t, func(*testing.T) {
		stream := NewStream()
		stream.Subscribe(func(record Record) { records = append(records, record) })
		produce(stream)
		stream.Close()
		totals = stream.Totals()
	})
	return records, totals
}

func TestRepeatsAreMergedWithinAnInterval(t *testing.T) {
	connection, query := newConnection("tcp", "192.0.2.1:443"), newConnection("udp", "192.0.2.2:53")
	records, _ := collectRecords(t, func(stream *Stream) {
		source := stream.NewSource("s", "a", secrets.NewRedactor())
		for _, count := range []int{1000, 2} {
			for range count {
				source.Add(query)
				source.Add(connection)
			}
			time.Sleep(2 * flushInterval)
		}
	})
	assert.Equal(t, records, []Record{
		{Event: connection, Session: "s", Server: "a", Count: 1000}, {Event: query, Session: "s", Server: "a", Count: 1},
		{Event: connection, Session: "s", Server: "a", Count: 2},
	})
}

func TestFloodIsCountedAndDisplacesNoOtherClassOrSource(t *testing.T) {
	for pathLength, expectedCount := range map[int]int{10: maxRecordsPerClass, 4096: maxBytesPerClass / 4096} {
		const floodSize = 10_000
		records, totals := collectRecords(t, func(stream *Stream) {
			source := stream.NewSource("s", "a", secrets.NewRedactor())
			for i := range floodSize {
				source.Add(newReadDenial(fmt.Sprintf("%0*d", pathLength, i)))
			}
			source.Add(newConnection("tcp", "192.0.2.1:443"))
			stream.NewSource("s", "b", secrets.NewRedactor()).Add(newReadDenial("/other"))
		})
		assert.Equal(t, records[expectedCount:], []Record{
			{Event: newConnection("tcp", "192.0.2.1:443"), Session: "s", Server: "a", Count: 1},
			{Session: "s", Server: "a", Dropped: floodSize - expectedCount},
			{Event: newReadDenial("/other"), Session: "s", Server: "b", Count: 1},
		})
		assert.Equal(t, []uint64{totals.Denials[sandbox.OperationRead], totals.Dropped}, []uint64{floodSize + 1, uint64(floodSize - expectedCount)})
	}
}

func TestBlockedSubscriberDoesNotBlockAChild(t *testing.T) {
	_, totals := collectRecords(t, func(stream *Stream) {
		release := make(chan struct{})
		defer close(release)
		defer stream.Subscribe(func(Record) { <-release })()
		source := stream.NewSource("s", "", secrets.NewRedactor())
		for i := range 100 {
			source.Add(newReadDenial(fmt.Sprint("/", i)))
			time.Sleep(2 * flushInterval)
		}
	})
	assert.Equal(t, totals.Dropped, 100-1-maxRecordsPerClass)
}

func TestTargetIsMaskedBeforeItIsTruncatedAndEscaped(t *testing.T) {
	const secret = `dummy"secret-4f9a81c2`
	redactor := secrets.NewRedactor()
	redactor.Add("TOKEN", secrets.NewValue(secret))
	assert.Equal(t, FormatTarget("/a\n\x1b[2J/"+secret, redactor), `/a\n\x1b[2J/[redacted:TOKEN]`)
	prefix := strings.Repeat("/", maxTargetBytes-5)
	assert.Equal(t, FormatTarget(prefix+secret, redactor), prefix+"[reda…")
}
