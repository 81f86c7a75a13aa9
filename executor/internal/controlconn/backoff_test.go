package controlconn

import (
	"testing"
	"time"
)

func TestBackoffHasBoundsAndJitter(t *testing.T) {
	firstDelays := map[time.Duration]bool{}
	for range 100 {
		backoff := defaultReconnectPolicy.NewBackoff()
		for attempt := range 20 {
			delay := backoff.NextBackOff()
			if delay < time.Second || delay > 30*time.Second+1 || attempt > 5 && delay < 15*time.Second {
				t.Fatalf("attempt %d has delay %s", attempt, delay)
			}
			if attempt == 0 {
				firstDelays[delay] = true
			}
		}
	}
	if len(firstDelays) < 50 {
		t.Errorf("the first delay had only %d distinct values", len(firstDelays))
	}
}
