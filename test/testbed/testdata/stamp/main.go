//go:build wasip1

// Stamp is a proxy-wasm plugin that adds a header to each response: x-stamp, with the plugin's config
// and the request's x-user as the plugin saw it. It uses the ABI directly, so that it needs no SDK.
package main

import "unsafe"

const (
	requestHeaders, responseHeaders = 0, 2
	pluginConfiguration             = 7
)

var (
	received []byte                // what the host last wrote
	configs  = map[uint32]string{} // by root context
	roots    = map[uint32]uint32{} // by stream
	stamps   = map[uint32]string{} // by stream
)

func main() {}

//go:wasmimport env proxy_get_buffer_bytes
func getBuffer(buffer, start, size uint32, data, dataSize *uint32) uint32

//go:wasmimport env proxy_get_header_map_value
func getHeader(headers uint32, name string, data, dataSize *uint32) uint32

//go:wasmimport env proxy_add_header_map_value
func addHeader(headers uint32, name, value string) uint32

//go:wasmexport proxy_abi_version_0_2_1
func abiVersion() {}

//go:wasmexport proxy_on_memory_allocate
func allocate(size uint32) unsafe.Pointer {
	received = make([]byte, size, size+1)
	return unsafe.Pointer(unsafe.SliceData(received))
}

//go:wasmexport proxy_on_context_create
func onCreate(context, root uint32) { roots[context] = root }

//go:wasmexport proxy_on_configure
func onConfigure(root, size uint32) uint32 {
	received = nil
	getBuffer(pluginConfiguration, 0, size, new(uint32), new(uint32))
	configs[root] = string(received)
	return 1
}

//go:wasmexport proxy_on_request_headers
func onRequest(stream, _, _ uint32) uint32 {
	received = nil
	getHeader(requestHeaders, "x-user", new(uint32), new(uint32))
	stamps[stream] = configs[roots[stream]] + string(received)
	return 0
}

//go:wasmexport proxy_on_response_headers
func onResponse(stream, _, _ uint32) uint32 {
	if stamp := stamps[stream]; stamp != "" {
		addHeader(responseHeaders, "x-stamp", stamp)
	}
	return 0
}
