// Command demo uses bin/core_plugin to deploy, update, roll back and remove a pod under load, and then to run
// examples/application. It runs inside scripts/sandbox, verifies every statement that it prints, and exits with code 1 if a check fails.
package main
