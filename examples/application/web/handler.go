package main

import (
	"database/sql"
	"fmt"
	"log"
	"net/http"
	"strconv"

	"github.com/gomodule/redigo/redis"
)

const maxIdleConnections = 8

type handler struct {
	database *sql.DB
	cache    *redis.Pool
	release  string
}

func newHandler(database *sql.DB, redisAddress, release string) http.Handler {
	database.SetMaxIdleConns(maxIdleConnections)
	cache := &redis.Pool{MaxIdle: maxIdleConnections, Dial: func() (redis.Conn, error) { return redis.Dial("tcp", redisAddress) }}
	h := &handler{database: database, cache: cache, release: release}
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", reportError(h.listNotes))
	mux.Handle("POST /notes", reportError(h.addNote))
	mux.Handle("GET /healthz", reportError(h.checkDependencies))
	return mux
}

// reportError responds with status 500 if serve fails.
func reportError(serve func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := serve(w, r); err != nil {
			log.Printf("%s: %v", r.Pattern, err)
			http.Error(w, "internal error", http.StatusInternalServerError)
		}
	}
}

func (h *handler) listNotes(w http.ResponseWriter, r *http.Request) error {
	visitCount, err := redis.Int(h.runRedisCommand("INCR", "visits"))
	if err != nil {
		return err
	}
	var notes string
	const query = `SELECT coalesce(string_agg(E'\n- ' || body, '' ORDER BY id), '') FROM notes`
	if err := h.database.QueryRowContext(r.Context(), query).Scan(&notes); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Visit-Count", strconv.Itoa(visitCount))
	_, err = fmt.Fprintf(w, "release %s%s\n", h.release, notes)
	return err
}

func (h *handler) addNote(_ http.ResponseWriter, r *http.Request) error {
	_, err := h.database.ExecContext(r.Context(), "INSERT INTO notes (body) VALUES ($1)", r.FormValue("body"))
	return err
}

func (h *handler) checkDependencies(_ http.ResponseWriter, r *http.Request) error {
	if _, err := h.runRedisCommand("PING"); err != nil {
		return err
	}
	_, err := h.database.ExecContext(r.Context(), "SELECT FROM notes LIMIT 1")
	return err
}

func (h *handler) runRedisCommand(command string, args ...any) (any, error) {
	connection := h.cache.Get()
	defer connection.Close()
	return connection.Do(command, args...)
}
