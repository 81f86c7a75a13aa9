// Package seccomp compiles system call rules to a classic BPF program.
package seccomp
