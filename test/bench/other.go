//go:build !linux

package main

import "log"

func main() { log.Fatal("the benchmark reads other processes' clocks, which needs Linux") }
