// Package footprint sets how a process trades memory for time.
package footprint

import (
	"os"
	"runtime/debug"
)

// Nearly all of a server's heap is compiled config that stays, and an edit leaves
// little garbage, so Go's default of as much room again would mostly lie idle.
const serverHeapRoom = 25 // percent

// A command reads its input, answers and ends, so it may as well collect less often.
const commandHeapRoom = 400

// Trim gives back what start-up has used. It leaves the heap its room until loaded is closed,
// since loading is all allocation.
func Trim(loaded <-chan struct{}) {
	releaseProgram()
	go func() {
		<-loaded
		setHeapRoom(serverHeapRoom)
	}()
}

// Hurry spends memory to save a short-lived command time.
func Hurry() { setHeapRoom(commandHeapRoom) }

// A GOGC in the environment stays in force.
func setHeapRoom(percent int) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}
