package footprint

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// releaseProgram gives back the pages of the program file. Registering every Envoy and
// Kubernetes type touches most of them once, and a container is charged for them as working
// set. Those that are needed again are read again, so a failure here changes nothing else.
func releaseProgram() {
	program, _ := os.Executable()
	maps, _ := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(maps)) {
		var start, end uintptr
		var access string
		if _, err := fmt.Sscanf(line, "%x-%x %s", &start, &end, &access); err == nil &&
			!strings.Contains(access, "w") && strings.HasSuffix(line, " "+program+"\n") {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_PAGEOUT)
		}
	}
}
