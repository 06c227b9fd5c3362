package kube

import (
	"cmp"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// defaultBackoffLimit is the Kubernetes default of a Job's backoffLimit.
const defaultBackoffLimit = 6

const immediateUpdateMessage = "each change of the key updates the pod at once"

func (b *specBuilder) parseWorkload(workload yamlnode.Object) {
	workload.Get("apiVersion").Text() // Validates the type only.
	metadata := workload.Get("metadata").Object(metadataSchema)
	metadata.Get("name").Text() // Validates the type only: the key names the pod.
	b.namespace = cmp.Or(metadata.Get("namespace").Text(), defaultNamespace)
	b.hasNamespace = !metadata.Get("namespace").IsEmpty()

	spec := workload.Get("spec").Required()
	switch workload.Get("kind").Text() {
	case "Pod":
		b.parsePodSpec(spec, metadata)
	case "Job":
		b.parseJob(spec.Object(jobSchema), metadata)
	case "CronJob":
		b.parseCronJob(spec.SuppressErrorsIfMissing().Object(cronJobSchema), metadata)
	case "Deployment":
		b.parseDeployment(spec.Object(deploymentSchema), metadata)
	case "DaemonSet":
		b.parseDaemonSet(spec.Object(daemonSetSchema), metadata)
	case "StatefulSet":
		b.parseStatefulSet(spec.Object(statefulSetSchema), metadata)
	case "ReplicaSet", "ReplicationController":
		replicaSet := spec.Object(replicaSetSchema)
		b.parseLongRunningController(replicaSet, metadata)
		checkSingleReplica(replicaSet.Get("replicas"))
	}
	b.annotations.ValidatePolicy(&b.spec)
}

// parseTemplate parses the pod template of a controller, and returns its restartPolicy field.
func (b *specBuilder) parseTemplate(controllerSpec, metadata yamlnode.Object) yamlnode.Value {
	field := controllerSpec.Get("template").Required()
	if !field.IsSet() {
		return field.SuppressErrorsIfMissing()
	}
	template := field.Object(templateSchema)
	podMetadata := template.Get("metadata").Object(metadataSchema)
	return b.parsePodSpec(template.Get("spec").Required(), podMetadata, b.cronJobAnnotations, metadata.Get("annotations"))
}

func (b *specBuilder) parseLongRunningController(controllerSpec, metadata yamlnode.Object) {
	restartPolicy := b.parseTemplate(controllerSpec, metadata)
	if b.spec.RestartPolicy != pod.RestartAlways {
		restartPolicy.Errorf("must be Always here; use a Pod or a Job for a workload that runs to completion")
	}
	b.annotations.ApplyMinReadySeconds(&b.spec, controllerSpec.Get("minReadySeconds"))
}

// parseStrategy parses the strategy of a controller, whose type is RollingUpdate or otherType, and returns its
// rollingUpdate. Call it before the template is parsed, so that the annotation berth/update overrides it.
func (b *specBuilder) parseStrategy(value yamlnode.Value, otherType string) yamlnode.Object {
	strategy := value.Object(strategySchema)
	rollingUpdate := strategy.Get("rollingUpdate").Object(rollingUpdateSchema)
	strategyType := strategy.Get("type").Enum("RollingUpdate", otherType)
	if strategyType == "OnDelete" {
		strategy.Get("type").Warnf("OnDelete is ignored: " + immediateUpdateMessage)
	}
	// Without a surge, Kubernetes stops the old pod before it starts the new one.
	if maxSurge := rollingUpdate.Get("maxSurge").Text(); strategyType == "Recreate" || maxSurge == "0" || maxSurge == "0%" {
		b.spec.Policy.UpdateMode = pod.UpdateRecreate
	}
	return rollingUpdate
}

func (b *specBuilder) parseDaemonSet(daemonSet, metadata yamlnode.Object) {
	b.parseStrategy(daemonSet.Get("updateStrategy"), "OnDelete")
	b.parseLongRunningController(daemonSet, metadata)
}

func (b *specBuilder) parseDeployment(deployment, metadata yamlnode.Object) {
	b.parseStrategy(deployment.Get("strategy"), "Recreate")
	b.parseLongRunningController(deployment, metadata)
	checkSingleReplica(deployment.Get("replicas"))
	rejectPaused(deployment.Get("paused"))
}

func (b *specBuilder) parseJob(job, metadata yamlnode.Object) {
	restartPolicy := b.parseTemplate(job, metadata)
	b.spec.Job = true
	backoffLimit := job.Get("backoffLimit")
	switch b.spec.RestartPolicy {
	case pod.RestartOnFailure:
		b.spec.MaxRestarts = new(defaultBackoffLimit)
		if backoffLimit.IsSet() {
			b.spec.MaxRestarts = new(backoffLimit.NonNegativeInt())
		}
	case pod.RestartNever:
		if backoffLimit.NonNegativeInt() > 0 {
			backoffLimit.Warnf("ignored: with restartPolicy Never a Job runs once; use OnFailure to retry")
		}
	default:
		restartPolicy.Errorf("must be OnFailure or Never in a Job")
	}
	if deadline := parsePositiveSeconds(job.Get("activeDeadlineSeconds")); deadline > 0 {
		b.spec.MaxRuntime = min(deadline, cmp.Or(b.spec.MaxRuntime, deadline))
	}
	checkSingleReplica(job.Get("completions"))
	checkSingleReplica(job.Get("parallelism"))
	rejectPaused(job.Get("suspend"))
	job.Get("completionMode").SupportedEnum("a Job runs once on each VM, with no index", []string{"NonIndexed"}, "Indexed")
}

func checkSingleReplica(value yamlnode.Value) {
	switch count := value.NonNegativeInt(); {
	case count > 1:
		value.Warnf("ignored: the template runs once on each VM")
	case count == 0 && value.IsSet():
		value.Errorf("not supported: the template runs once on each VM; to run none, remove the key or use berth stop")
	}
}

func rejectPaused(value yamlnode.Value) {
	if value.Bool() {
		value.Errorf("not supported: use berth stop to keep a pod stopped")
	}
}
