// Package shim is the process between the daemon and each child.
//
// The daemon starts its own executable with MarkerEnv set and a socket as descriptor SocketFD. This
// package's init then runs the shim, and never returns. It imports only sync, syscall and unsafe, so
// that it runs before other packages spend time and memory on their initialisation.
//
// The shim contains no policy. The daemon sends a Program, a list of system calls: the shim executes the
// first part itself (mounts, for example), forks, and executes the rest in the child, ending in execve.
// The Go runtime cannot run after a fork, but a loop over prepared system calls can. The shim is not
// confined, and kills the whole tree when the child exits or the socket closes.
//
// Read docs/shim.md before you edit this package.
package shim
