package main

import (
	"time"

	"berth/internal/pod"
	"berth/test/testutil/load"
	"berth/test/testutil/notesapp"
)

const demoNote = "buy milk"

// runApplicationDemo deploys examples/application, updates it under load, and restores a backup.
func (d *demo) runApplicationDemo() {
	app := d.application
	printHeading("5. A whole application: examples/application/compose.yaml, in the key " + notesapp.Key)
	start := time.Now()
	printParagraph("$ berth apply compose.yaml --instance vm-1")
	app.Apply(1, pod.UpdateCurrent)
	app.WaitForPage(notesapp.FormatPage(1))
	printParagraph("After %v Caddy serves https://%s from the web service, PostgreSQL and Redis.\n", getElapsed(start), notesapp.Domain)
	app.AddNote(demoNote)
	d.runCLI("status")

	printHeading("6. Release under load: name the image notes:2 in .env, and apply again")
	d.clients = []load.Client{app.NewClient(false), app.NewClient(true)}
	pages := []string{notesapp.FormatPage(1, demoNote), notesapp.FormatPage(2, demoNote)}
	traffic := d.startLoad(pages[0])
	app.Apply(2, pod.UpdateCurrent)
	d.WaitUntil(func() error { return traffic.CheckAllReceived(pages[1]) })
	for _, name := range []pod.Name{notesapp.Database, notesapp.Redis, notesapp.Caddy} {
		if launchCount := len(d.ListEvents(name, pod.EventLaunched)); launchCount != 1 {
			d.T.Fatalf("expected one launch of %s, got %d", name, launchCount)
		}
	}
	printParagraph("The migration ran, and then the web service was replaced. PostgreSQL, Redis and Caddy kept running.\n")
	d.stopAndVerifyLoad(traffic, pages...)

	printHeading("7. Back up now instead of at night, lose the data, and restore it")
	d.runCLI("run-job", string(notesapp.Backup), "--wait")
	backup := app.ListBackups()[0]
	app.RunSQL("DELETE FROM notes")
	app.WaitForPage(notesapp.FormatPage(2))
	app.RestoreBackup(backup)
	app.WaitForPage(pages[1])
	printParagraph("\nThe note %q was deleted, and is back after pg_restore of %s.\n", demoNote, backup)
}
