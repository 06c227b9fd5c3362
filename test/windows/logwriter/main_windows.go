// Command logwriter is a workload for the Windows tests. It prints its arguments and runs the subcommand in the first one.
//
//	count          prints "line N" every 20 ms, and serves the latest N on port 8090
//	spawn          starts a child process that sleeps, and sleeps
//	sleep          sleeps
//	exists FILE    exits with code 0 if FILE exists
//	copy FILE      appends standard input to FILE
//	serve          runs as an idle Windows service
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"sync/atomic"
	"time"

	"berth/internal/platform/winservice"
)

func main() {
	fmt.Printf("arguments %q, GREETING %q\n", os.Args[1:], os.Getenv("GREETING"))
	switch os.Args[1] {
	case "count":
		printLines()
	case "spawn":
		if err := exec.Command(os.Args[0], "sleep").Start(); err != nil {
			log.Fatal(err)
		}
		time.Sleep(time.Hour)
	case "sleep":
		time.Sleep(time.Hour)
	case "copy":
		file, err := os.OpenFile(os.Args[2], os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err == nil {
			_, err = io.Copy(file, os.Stdin)
		}
		if err != nil {
			log.Fatal(err)
		}
	case "serve":
		err := winservice.Run("logwriter", func(ctx context.Context) error {
			<-ctx.Done()
			return nil
		})
		if err != nil {
			log.Fatal(err)
		}
	case "exists":
		if _, err := os.Stat(os.Args[2]); err != nil {
			log.Fatal(err)
		}
	}
}

func printLines() {
	var n atomic.Int64
	go func() {
		log.Fatal(http.ListenAndServe("127.0.0.1:8090", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, n.Load())
		})))
	}()
	for range time.Tick(20 * time.Millisecond) {
		fmt.Println("line", n.Add(1))
	}
}
