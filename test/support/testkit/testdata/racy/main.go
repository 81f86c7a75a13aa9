// Command racy has a data race, after which it kills itself so that it has no exit status.
package main

import (
	"os"
	"syscall"
	"time"
)

var counter int

func main() {
	time.Sleep(20 * time.Millisecond) // exceeds the granularity of file timestamps
	done := make(chan struct{})
	go func() {
		counter++
		close(done)
	}()
	counter++
	<-done
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
}
