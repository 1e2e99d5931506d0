package proxyconfig

import (
	"net"
	"strconv"
)

// IsAddress reports whether a setting is HOST:PORT.
func IsAddress(text string) bool {
	_, port, _ := net.SplitHostPort(text) // an error leaves no port
	_, err := strconv.ParseUint(port, 10, 16)
	return err == nil
}
