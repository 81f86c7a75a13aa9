package outbox

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.uber.org/goleak"

	"github.com/executord/executord/test/support/assert"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func openBox(t testing.TB, path string) *Box {
	t.Helper()
	box, err := Open(path)
	assert.NoError(t, err)
	t.Cleanup(func() { _ = box.Close() })
	return box
}

func newKey(n any) Key { return Key{Session: "s", Call: fmt.Sprint(n)} }

func assertBegin(t testing.TB, box *Box, key Key, state State, result string) {
	t.Helper()
	if got, err := box.Begin(key); err != nil || got.State != state || string(got.Result) != result {
		t.Fatalf("%v was %v with %q (%v), expected %v with %q", key, got.State, got.Result, err, state, result)
	}
}

func TestEveryStateSurvivesARestart(t *testing.T) {
	path := Path(t.TempDir(), "a")
	box := openBox(t, path)
	for _, name := range []string{"started", "finished", "accepted", "refused"} {
		assertBegin(t, box, newKey(name), Unknown, "")
		if name != "started" {
			assert.NoError(t, box.Finish(newKey(name), []byte("result\nof "+name)))
		}
	}
	box.MarkDelivered(newKey("accepted"), true)
	box.MarkDelivered(newKey("refused"), false)
	assert.NoError(t, box.Close())

	box = openBox(t, path)
	pending, err := box.ListPending()
	assert.NoError(t, err)
	states := map[Key]State{}
	for _, record := range pending {
		states[record.Key] = record.State
	}
	if expected := (map[Key]State{newKey("started"): Started, newKey("finished"): Finished}); !reflect.DeepEqual(states, expected) {
		t.Errorf("pending calls: %v", states)
	}
	assertBegin(t, box, newKey("started"), Started, "")
	assertBegin(t, box, newKey("finished"), Finished, "result\nof finished")
	assertBegin(t, box, newKey("accepted"), Delivered, "")
	assertBegin(t, box, newKey("refused"), Delivered, "result\nof refused")
	box.MarkDelivered(newKey("refused"), true)
	assertBegin(t, box, newKey("refused"), Delivered, "")
	assertBegin(t, box, Key{Session: "other", Call: "started"}, Unknown, "")
	_, err = box.Lookup(newKey("new"))
	assert.NoError(t, err)
	assertBegin(t, box, newKey("new"), Unknown, "")
}

func countCommits(t testing.TB, box *Box) (n int) {
	assert.NoError(t, box.db.View(func(tx *bolt.Tx) error { n = tx.ID(); return nil }))
	return n
}

func TestParallelCallsShareACommitAndOnlyOneMayRun(t *testing.T) {
	box := openBox(t, Path(t.TempDir(), "a"))
	initialCount := countCommits(t, box)
	var admittedCount atomic.Int32
	var callers sync.WaitGroup
	box.commitMu.Lock() // simulates a slow fsync
	for i := range 100 {
		callers.Go(func() {
			if record, err := box.Begin(newKey(i % 10)); err == nil && record.State == Unknown {
				admittedCount.Add(1)
			}
		})
	}
	for queued := 0; queued < 100; time.Sleep(time.Millisecond) {
		box.mu.Lock()
		if box.nextBatch != nil {
			queued = len(box.nextBatch.changes)
		}
		box.mu.Unlock()
	}
	box.commitMu.Unlock()
	callers.Wait()
	if commitCount := countCommits(t, box) - initialCount; admittedCount.Load() != 10 || commitCount != 1 {
		t.Errorf("%d calls may run after %d commits, expected 10 after 1", admittedCount.Load(), commitCount)
	}
}

func TestRecordCountsAreBounded(t *testing.T) {
	path := Path(t.TempDir(), "a")
	box := openBox(t, path)
	box.db.NoSync = true
	for i := range MaxPending {
		assertBegin(t, box, newKey(i), Unknown, "")
	}
	if _, err := box.Begin(newKey("more")); !errors.Is(err, ErrFull) {
		t.Errorf("over the limit: %v", err)
	}
	for i := range MaxPending {
		assert.NoError(t, box.Finish(newKey(i), []byte("r")))
		box.MarkDelivered(newKey(i), false)
	}
	assertBegin(t, box, newKey(MaxPending-maxRejected-1), Delivered, "")
	assertBegin(t, box, newKey(MaxPending-maxRejected), Delivered, "r")

	// Advance the sequence of delivered calls to its capacity, instead of recording that many calls.
	assert.NoError(t, box.commit(func(tx *bolt.Tx) error { return tx.Bucket(bucketOrder).SetSequence(MaxDelivered) }))
	assertBegin(t, box, newKey("more"), Unknown, "")
	box.MarkDelivered(newKey("more"), true)
	assertBegin(t, box, newKey(1), Delivered, "")
	assertBegin(t, box, newKey(0), Unknown, "")
}

func TestIdentitiesShareAHomeButNotAFile(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	assertBegin(t, openBox(t, Path(home, "a")), newKey(1), Unknown, "")
	assert.NoError(t, openBox(t, Path(home, "unused")).Close())
	expiredTime := time.Now().Add(-unusedFileRetention - time.Hour)
	assert.NoError(t, os.Chtimes(Path(home, "a"), expiredTime, expiredTime), os.Chtimes(Path(home, "unused"), expiredTime, expiredTime))
	renamedPath := Path(home, "c") + ".damaged"
	assert.NoError(t, errors.Join(os.WriteFile(renamedPath, nil, 0o600), os.Chtimes(renamedPath, expiredTime, expiredTime)))
	assertBegin(t, openBox(t, Path(home, "b")), newKey(1), Unknown, "")
	if _, err := Open(Path(home, "a")); !errors.Is(err, ErrLocked) {
		t.Errorf("a second Open returned %v, expected ErrLocked", err)
	}
	if Exists(Path(home, "unused")) {
		t.Error("an expired file was not removed")
	}
	if !Exists(renamedPath) {
		t.Error("a renamed file was removed")
	}
}

func TestOpenRejectsUnknownVersion(t *testing.T) {
	path := Path(t.TempDir(), "a")
	box := openBox(t, path)
	assert.NoError(t, box.commit(func(tx *bolt.Tx) error { return tx.Bucket(bucketMeta).Put(keyVersion, []byte("2")) }))
	assert.NoError(t, box.Close())
	if _, err := Open(path); err == nil || !strings.Contains(err.Error(), `version "2"`) {
		t.Errorf("got %v", err)
	}
}

func TestCorruptFileIsReportedAndNotModified(t *testing.T) {
	path := Path(t.TempDir(), "a")
	box := openBox(t, path)
	for i := range 20 {
		assertBegin(t, box, newKey(i), Unknown, "")
		assert.NoError(t, box.Finish(newKey(i), bytes.Repeat([]byte("r"), 3000)))
	}
	box.MarkDelivered(newKey(0), true)
	assert.NoError(t, box.Close())
	original, err := os.ReadFile(path)
	assert.NoError(t, err)
	randomBytes, metaPagesSize := make([]byte, len(original)), 2*os.Getpagesize()
	_, _ = rand.NewChaCha8([32]byte{}).Read(randomBytes)
	_, deliveredHash := newKey(0).encode()
	for name, content := range map[string][]byte{
		"a changed result": bytes.ReplaceAll(original, []byte("\nrrr"), []byte("\nrrs")),
		"a changed id":     bytes.ReplaceAll(original, []byte(`"call":"7"`), []byte(`"call":"8"`)),
		"a changed hash":   bytes.ReplaceAll(original, deliveredHash, make([]byte, len(deliveredHash))),
		"random bytes":     randomBytes,
		"text":             []byte("not a database"),
		"empty":            {},
		"truncated":        original[:metaPagesSize+100],
		"random pages":     append(bytes.Clone(original[:metaPagesSize]), randomBytes[metaPagesSize:]...),
		"zeroed pages":     append(bytes.Clone(original[:metaPagesSize]), make([]byte, len(original)-metaPagesSize)...),
	} {
		assert.NoError(t, os.WriteFile(path, content, 0o600))
		_, err := Open(path)
		if err == nil || !strings.Contains(err.Error(), "damaged") || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: %v", name, err)
		}
		if actual, _ := os.ReadFile(path); !bytes.Equal(actual, content) {
			t.Errorf("%s: the file was changed", name)
		}
	}
}

// A result that could not be stored was delivered from memory, so its call must not get a second result.
func TestEnqueuedChangesSurviveFailedCommits(t *testing.T) {
	path := Path(t.TempDir(), "a")
	box := openBox(t, path)
	assertBegin(t, box, newKey("answered"), Unknown, "")
	assertBegin(t, box, newKey("running"), Unknown, "")
	box.db.MaxSize = 1 // the file cannot grow
	largeResult := make([]byte, 1<<20)
	box.MarkDelivered(newKey("answered"), true)
	if box.Finish(newKey("running"), largeResult) == nil {
		t.Fatal("the file grew")
	}
	// From here on, every commit includes a change that exceeds MaxSize.
	box.enqueue(func(tx *bolt.Tx) error { return putRecord(tx.Bucket(bucketDelivered), []byte("filler"), largeResult) })
	if _, err := box.Begin(newKey("new")); err == nil {
		t.Error("a call that was not recorded may run")
	}
	assertBegin(t, box, newKey("answered"), Delivered, "")
	if pending, err := box.ListPending(); err != nil || len(pending) != 1 || pending[0].Key != newKey("running") {
		t.Errorf("pending calls: %v, %v", pending, err)
	}
	box.db.MaxSize = maxFileBytes
	assert.NoError(t, box.Close())

	box = openBox(t, path)
	assertBegin(t, box, newKey("answered"), Delivered, "")
	assertBegin(t, box, newKey("new"), Unknown, "")
}

func BenchmarkCall(b *testing.B) {
	for _, callers := range []int{1, 32} {
		b.Run(fmt.Sprint(callers, " at once"), func(b *testing.B) {
			box := openBox(b, Path(b.TempDir(), "a"))
			var next atomic.Int64
			var workers sync.WaitGroup
			for range callers {
				workers.Go(func() {
					for n := next.Add(1); n <= int64(b.N); n = next.Add(1) {
						_, err := box.Begin(newKey(n))
						if err = errors.Join(err, box.Finish(newKey(n), make([]byte, 200))); err != nil {
							b.Error(err)
						}
						box.MarkDelivered(newKey(n), true)
					}
				})
			}
			workers.Wait()
		})
	}
}
