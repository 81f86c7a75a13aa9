//go:build !race || !linux

package testkit

// raceEnabled is false on other systems too, because buildWithRace needs an ELF linker.
const raceEnabled = false
