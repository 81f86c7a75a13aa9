package sandbox

import (
	"encoding/binary"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/executord/executord/sandbox/internal/shim"
)

// plan builds the list of system calls for a shim, and records each one's purpose for error messages.
type plan struct {
	shim.Program
	purposes []string
	purpose  string // of the steps being added: completes "cannot …"
}

// arg is an argument of a step.
type arg struct {
	kind  shim.ArgKind
	value uintptr
}

func intArg(value int) arg { return arg{shim.Literal, uintptr(value)} }

var (
	zeroArg = intArg(0)
	atCwd   = intArg(unix.AT_FDCWD)
)

func newPlan() *plan {
	return &plan{Data: make([]byte, 8, 4096)} // offset 0 means "none"
}

// setPurpose sets the purpose of the steps that follow.
func (p *plan) setPurpose(purpose string) { p.purpose = purpose }

// addBytes appends value to the data section, and returns its address.
func (p *plan) addBytes(value []byte) arg {
	p.Data = append(p.Data, make([]byte, -len(p.Data)&7)...)
	offset := len(p.Data)
	p.Data = append(p.Data, value...)
	return arg{shim.Address, uintptr(offset)}
}

// addStruct appends a structure that contains no pointers.
func addStruct[T any](p *plan, value T) arg { return p.addBytes(shim.Bytes(&value)) }

func (p *plan) addString(value string) arg { return p.addBytes(append([]byte(value), 0)) }

// addWords appends an array of 64-bit numbers and addresses.
func (p *plan) addWords(values ...arg) arg {
	array := p.addBytes(nil)
	for _, value := range values {
		if value.kind == shim.Address {
			p.Pointers = append(p.Pointers, uint32(len(p.Data)))
		}
		p.Data = binary.NativeEndian.AppendUint64(p.Data, uint64(value.value))
	}
	return array
}

// addStrings appends a null-terminated array of strings.
func (p *plan) addStrings(values []string) arg {
	addresses := make([]arg, len(values)+1)
	for i, value := range values {
		addresses[i] = p.addString(value)
	}
	return p.addWords(addresses...)
}

// addCall adds a step. The returned pointer is valid until the next step is added.
func (p *plan) addCall(syscallNumber uintptr, args ...arg) *shim.Step {
	step := shim.Step{Number: syscallNumber}
	for i, a := range args {
		step.Kinds[i], step.Args[i] = a.kind, a.value
	}
	p.Steps, p.purposes = append(p.Steps, step), append(p.purposes, p.purpose)
	return &p.Steps[len(p.Steps)-1]
}

// addCallWithResult adds a step, and returns its result as an argument for later steps.
func (p *plan) addCallWithResult(syscallNumber uintptr, args ...arg) arg {
	slot := p.addWords(zeroArg)
	p.addCall(syscallNumber, args...).ResultOffset = uint32(slot.value)
	return arg{shim.Indirect, slot.value}
}

func (p *plan) prctl(option, value int) { p.addCall(unix.SYS_PRCTL, intArg(option), intArg(value)) }

// markFork marks the steps that follow as running in the child.
func (p *plan) markFork() { p.Header.ForkIndex = uint32(len(p.Steps)) }

// stepError is the error of a failed step.
type stepError struct {
	purpose string
	errno   syscall.Errno
}

func (e *stepError) Error() string { return fmt.Sprintf("cannot %s: %v", e.purpose, e.errno) }
func (e *stepError) Unwrap() error { return e.errno }

func (p *plan) newStepError(r shim.Report) error {
	purpose := "create a process"
	if r.Step != shim.ForkStep {
		purpose = p.purposes[r.Step]
	}
	return &stepError{purpose, syscall.Errno(r.Value)}
}
