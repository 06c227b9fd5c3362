package kube

import (
	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

func (b *specBuilder) parseCronJob(cronJob, metadata yamlnode.Object) {
	schedule := podfield.NewSchedule()
	schedule.Cron = podfield.ParseCron(cronJob.Get("schedule"))
	schedule.TimeZone = podfield.ParseTimeZone(cronJob.Get("timeZone"))
	schedule.Suspend = cronJob.Get("suspend").Bool()
	if policy := cronJob.Get("concurrencyPolicy").Enum("Allow", "Forbid", "Replace"); policy != "Allow" {
		schedule.Concurrency = pod.ConcurrencyPolicy(policy)
	}
	if deadline := cronJob.Get("startingDeadlineSeconds"); deadline.IsSet() {
		schedule.StartingDeadline = new(deadline.Seconds())
	}
	schedule.SuccessfulHistoryLimit = parseHistoryLimit(cronJob.Get("successfulJobsHistoryLimit"), schedule.SuccessfulHistoryLimit)
	schedule.FailedHistoryLimit = parseHistoryLimit(cronJob.Get("failedJobsHistoryLimit"), schedule.FailedHistoryLimit)

	b.cronJobAnnotations = metadata.Get("annotations")
	template := cronJob.Get("jobTemplate").Required().SuppressErrorsIfMissing().Object(templateSchema)
	job := template.Get("spec").Required().SuppressErrorsIfMissing().Object(jobSchema)
	b.parseJob(job, template.Get("metadata").Object(metadataSchema))
	b.spec.Scheduled = true
	b.spec.Policy.Schedule = schedule
}

func parseHistoryLimit(value yamlnode.Value, defaultLimit int) int {
	if !value.IsSet() {
		return defaultLimit
	}
	limit := value.NonNegativeInt()
	if limit > podfield.MaxRunHistory {
		value.Warnf("is reduced to the limit of %d", podfield.MaxRunHistory)
	}
	return min(limit, podfield.MaxRunHistory)
}
