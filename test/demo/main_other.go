//go:build !linux

package main

import "log"

func main() { log.Fatal("the demo requires Linux") }
