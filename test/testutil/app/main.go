// Command app is an HTTP server for tests and the demo, with flags and paths that inject faults.
//
//	/           responds with the -body text
//	/healthz    responds 200, or 503 before -ready-after has elapsed and after /unhealthy
//	/unhealthy  makes /healthz fail
//	/exit/N     exits with code N
//	/alloc/N    allocates and writes N MiB
//	/slow/N     responds with the -body text after N ms
//	/env/NAME   responds with that environment variable
//	/fetch/N    requests the parameter url N times, and responds with the mean time in ms
//	/peer       responds with the client's address
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"
)

func main() {
	listen := flag.String("listen", ":8080", "the listen address")
	body := flag.String("body", "hello", "the response body for /")
	readyAfter := flag.Duration("ready-after", 0, "fail /healthz for this duration")
	exitAfter := flag.Duration("exit-after", -1, "exit after this duration")
	exitCode := flag.Int("exit-code", 1, "the code for -exit-after, -exit-on-request and -dependency")
	ignoreTerm := flag.Bool("ignore-term", false, "ignore SIGTERM")
	unavailable := flag.Bool("unavailable", false, "respond to every request with 503")
	exitOnRequest := flag.Bool("exit-on-request", false, "exit on the first request for a path other than /healthz")
	startDelay := flag.Duration("start-delay", 0, "wait for this duration before the dependency check and before listening")
	dependencyURL := flag.String("dependency", "", "exit at startup unless this URL responds with 200")
	flag.Parse()

	signalCtx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	fmt.Println("starting", *body)
	if *exitAfter == 0 {
		exitWithCode(*exitCode)
	} else if *exitAfter > 0 {
		time.AfterFunc(*exitAfter, func() { exitWithCode(*exitCode) })
	}
	time.Sleep(*startDelay)
	if err := checkDependency(*dependencyURL); err != nil {
		fmt.Fprintln(os.Stderr, err)
		exitWithCode(*exitCode)
	}
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		log.Panic(err)
	}
	handler := newHandler(*body, time.Now().Add(*readyAfter))
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case *unavailable:
			w.WriteHeader(http.StatusServiceUnavailable)
		case *exitOnRequest && r.URL.Path != "/healthz":
			exitWithCode(*exitCode)
		default:
			handler.ServeHTTP(w, r)
		}
	})}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Panic(err)
		}
	}()
	<-signalCtx.Done()
	fmt.Println("stopping", *body)
	if *ignoreTerm {
		time.Sleep(time.Hour)
	}
	if err := server.Shutdown(context.Background()); err != nil {
		log.Panic(err)
	}
}

// checkDependency returns an error unless url is empty or responds with status 200.
func checkDependency(url string) error {
	if url == "" {
		return nil
	}
	client := http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("dependency %s: %s", url, response.Status)
	}
	return nil
}

func exitWithCode(code int) {
	fmt.Fprintln(os.Stderr, "exiting with", code)
	os.Exit(code)
}

func newHandler(body string, readyAt time.Time) http.Handler {
	var unhealthy atomic.Bool
	var allocation atomic.Pointer[[]byte]
	getNumber := func(r *http.Request) int {
		n, _ := strconv.Atoi(r.PathValue("n")) // an invalid number counts as 0
		return n
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) })
	mux.HandleFunc("/slow/{n}", func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(time.Duration(getNumber(r)) * time.Millisecond)
		fmt.Fprint(w, body)
	})
	mux.HandleFunc("/env/{name}", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, os.Getenv(r.PathValue("name"))) })
	mux.HandleFunc("/fetch/{n}", func(w http.ResponseWriter, r *http.Request) {
		startTime := time.Now()
		for range getNumber(r) {
			if err := checkDependency(r.FormValue("url")); err != nil {
				http.Error(w, err.Error(), http.StatusBadGateway)
				return
			}
		}
		fmt.Fprint(w, time.Since(startTime).Seconds()*1000/float64(getNumber(r)))
	})
	mux.HandleFunc("/peer", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RemoteAddr) })
	mux.HandleFunc("/unhealthy", func(http.ResponseWriter, *http.Request) { unhealthy.Store(true) })
	mux.HandleFunc("/exit/{n}", func(_ http.ResponseWriter, r *http.Request) { exitWithCode(getNumber(r)) })
	mux.HandleFunc("/alloc/{n}", func(_ http.ResponseWriter, r *http.Request) {
		allocation.Store(new(bytes.Repeat([]byte{1}, getNumber(r)<<20)))
	})
	mux.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) {
		if unhealthy.Load() || time.Now().Before(readyAt) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	return mux
}
