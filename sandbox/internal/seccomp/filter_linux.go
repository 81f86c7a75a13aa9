package seccomp

import "golang.org/x/sys/unix"

// Rule applies Action to the system call Number if all its Conditions are true. The first matching rule wins.
type Rule struct {
	Number     uint32
	Action     uint32
	Conditions []Condition
}

// Condition compares half of an argument, under a mask, with a value.
type Condition struct {
	offset, mask, value uint32
	negated             bool
}

// Offsets in struct seccomp_data. Both supported architectures are little-endian.
const (
	numberOffset = 0
	archOffset   = 4
	argsOffset   = 16
)

// MaskedEquals tests the low 32 bits of the argument at index, which is all that an int argument has.
func MaskedEquals(index, mask, value uint32) Condition {
	return Condition{offset: argsOffset + 8*index, mask: mask, value: value}
}

// Equals is MaskedEquals with every bit set in the mask.
func Equals(index, value uint32) Condition { return MaskedEquals(index, ^uint32(0), value) }

// HasBits is true if the argument at index has all of bits set.
func HasBits(index, bits uint32) Condition { return MaskedEquals(index, bits, bits) }

// Not negates c.
func Not(c Condition) Condition {
	c.negated = !c.negated
	return c
}

// High makes c test the high 32 bits of its argument.
func High(c Condition) Condition {
	c.offset += 4
	return c
}

// Deny returns a rule that makes the call fail with errno. With errno 0 the call succeeds and does nothing.
func Deny(errno unix.Errno, number uint32, conditions ...Condition) Rule {
	return Rule{number, unix.SECCOMP_RET_ERRNO | uint32(errno), conditions}
}

// DenyAll returns an unconditional Deny rule for each of numbers.
func DenyAll(errno unix.Errno, numbers ...uint32) (rules []Rule) {
	for _, number := range numbers {
		rules = append(rules, Deny(errno, number))
	}
	return rules
}

// Notify returns a rule that sends the call to the filter's listener.
func Notify(number uint32, conditions ...Condition) Rule {
	return Rule{number, unix.SECCOMP_RET_USER_NOTIF, conditions}
}

// Allow returns a rule that exempts the call from later rules.
func Allow(number uint32, conditions ...Condition) Rule {
	return Rule{number, unix.SECCOMP_RET_ALLOW, conditions}
}

// Compile returns a program that allows every call that no rule matches.
func Compile(rules []Rule) []unix.SockFilter {
	const x32Bit = 0x40000000
	// Another ABI has different system call numbers, and would bypass every rule.
	filter := []unix.SockFilter{
		loadWord(archOffset), jumpIf(unix.BPF_JEQ, auditArch, 1, 0), returnAction(unix.SECCOMP_RET_KILL_PROCESS),
		loadWord(numberOffset), jumpIf(unix.BPF_JGE, x32Bit, 0, 1), returnAction(unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)),
	}
	for _, rule := range rules {
		if len(rule.Conditions) == 0 {
			filter = append(filter, jumpIf(unix.BPF_JEQ, rule.Number, 0, 1), returnAction(rule.Action))
			continue
		}
		filter = append(filter, jumpIf(unix.BPF_JEQ, rule.Number, 0, 3*len(rule.Conditions)+2))
		for i, c := range rule.Conditions {
			test := jumpIf(unix.BPF_JEQ, c.value, 0, 3*(len(rule.Conditions)-i-1)+1)
			if c.negated {
				test.Jt, test.Jf = test.Jf, test.Jt
			}
			filter = append(filter, loadWord(c.offset), unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: c.mask}, test)
		}
		filter = append(filter, returnAction(rule.Action), loadWord(numberOffset))
	}
	return append(filter, returnAction(unix.SECCOMP_RET_ALLOW))
}

func loadWord(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func jumpIf(test uint16, value uint32, skipIfTrue, skipIfFalse int) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: uint8(skipIfTrue), Jf: uint8(skipIfFalse)}
}

func returnAction(action uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET, K: action}
}
