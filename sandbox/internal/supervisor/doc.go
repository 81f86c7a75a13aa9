// Package supervisor decides the system calls that a child's seccomp filter sends to the daemon.
//
// Landlock and mounts cannot distinguish network addresses, exclude a name from a granted directory, or
// restrict chmod. For those, the filter suspends the calling thread and notifies a Supervisor, which reads
// the arguments once, checks its copy, and makes the call itself. It lets the kernel continue a call only
// where Landlock would still deny what another thread could substitute in the meantime.
//
// If the Supervisor stops, every such call fails with ENOSYS. Read docs/supervisor.md before you edit this package.
package supervisor
