// Command notes is the web application of the example. It stores notes in PostgreSQL and counts visits in Redis.
//
//	notes serve      serve HTTP on port 8080
//	notes migrate    create or update the schema
//	notes check      exit with code 0 if the local server is healthy
//
// It reads PGHOST, PGPASSWORD and PostgreSQL's other standard variables, REDIS_ADDRESS and RELEASE.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"

	_ "github.com/lib/pq"
)

const listenAddress = ":8080"

// schema must stay usable by the previous release, which serves during an update and after a rollback.
const schema = `
CREATE TABLE IF NOT EXISTS notes (id serial PRIMARY KEY, body text NOT NULL);
CREATE TABLE IF NOT EXISTS migrations (release text NOT NULL, applied_at timestamptz NOT NULL DEFAULT now());`

func main() {
	if err := runCommand(strings.Join(os.Args[1:], " ")); err != nil {
		log.Fatal(err)
	}
}

func runCommand(command string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	database, err := sql.Open("postgres", "")
	if err != nil {
		return err
	}
	defer database.Close()
	switch command {
	case "serve":
		return serveHTTP(ctx, newHandler(database, os.Getenv("REDIS_ADDRESS"), os.Getenv("RELEASE")))
	case "migrate":
		return migrateSchema(ctx, database, os.Getenv("RELEASE"))
	case "check":
		return checkHealth()
	}
	return fmt.Errorf("unknown command %q, expected serve, migrate or check", command)
}

// serveHTTP serves until ctx is done, and then completes the requests in progress.
func serveHTTP(ctx context.Context, handler http.Handler) error {
	server := &http.Server{Addr: listenAddress, Handler: handler}
	shutdownResult := make(chan error, 1)
	context.AfterFunc(ctx, func() { shutdownResult <- server.Shutdown(context.Background()) })
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return <-shutdownResult
}

func migrateSchema(ctx context.Context, database *sql.DB, release string) error {
	if _, err := database.ExecContext(ctx, schema); err != nil {
		return fmt.Errorf("update the schema: %w", err)
	}
	if _, err := database.ExecContext(ctx, "INSERT INTO migrations (release) VALUES ($1)", release); err != nil {
		return fmt.Errorf("record the migration: %w", err)
	}
	log.Printf("migrated to release %s", release)
	return nil
}

func checkHealth() error {
	response, err := http.Get("http://127.0.0.1" + listenAddress + "/healthz")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET /healthz: %s", response.Status)
	}
	return nil
}
