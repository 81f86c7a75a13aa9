//go:build race && linux

package testkit

const raceEnabled = true
