// Package pluginpb is the guest agent's plugin protocol, compatible on the wire with Google's own definition.
//
// To regenerate it, put protoc, protoc-gen-go and protoc-gen-go-grpc on PATH and run go generate.
package pluginpb

//go:generate protoc --go_out=paths=source_relative:. --go-grpc_out=paths=source_relative:. plugin.proto
