// Package agreement holds only tests: they put the same config to package verdict and to a live Envoy.
//
// Envoy runs in a network namespace of its own, in a temporary folder. The
// config that it gets names only loopback addresses and files in that folder.
package agreement
