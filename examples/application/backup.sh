#!/bin/sh
# Dumps the database to /backups, and deletes the dumps that are older than 14 days.
set -eu
dump=/backups/$(date -u +%Y%m%dT%H%M%SZ).dump
pg_dump --format=custom --file=/backups/partial
mv /backups/partial "$dump"
find /backups -name '*.dump' -mtime +14 -exec rm {} \;
echo "wrote $dump"
