package pod

import (
	"cmp"
	"errors"
)

// Reason is a stable CamelCase code that classifies Status.Message. Programs branch on it instead of the message text.
type Reason string

// Reasons for a pod that is progressing, stopped or being deleted.
const (
	ReasonPreparing             Reason = "Preparing"
	ReasonProvisioning          Reason = "Provisioning"
	ReasonWaitingForPreviousRun Reason = "WaitingForPreviousRun"
	ReasonWaitingForPod         Reason = "WaitingForPod"
	ReasonWaitingForDependency  Reason = "WaitingForDependency"
	ReasonNotReady              Reason = "NotReady"
	ReasonStabilizing           Reason = "Stabilizing"
	ReasonRollingBack           Reason = "RollingBack"
	ReasonHostFault             Reason = "HostFault"
	ReasonUpdateDeferred        Reason = "UpdateDeferred"
	ReasonStopRequested         Reason = "StopRequested"
	ReasonDeletionPending       Reason = "DeletionPending"
	ReasonTerminating           Reason = "Terminating"
	ReasonShuttingDown          Reason = "ShuttingDown"
)

// Reasons for a manifest that was not admitted.
const (
	ReasonInvalidManifest Reason = "InvalidManifest"
	ReasonUntrusted       Reason = "Untrusted"
	ReasonPolicyDenied    Reason = "PolicyDenied"
)

// Reasons for a failed operation. The last three are the defaults for an error that carries no reason.
const (
	ReasonBlockedByKonlet   Reason = "BlockedByKonlet"
	ReasonImagePullFailed   Reason = "ImagePullFailed"
	ReasonArtifactFailed    Reason = "ArtifactFailed"
	ReasonSecretUnavailable Reason = "SecretUnavailable"
	ReasonVolumeFailed      Reason = "VolumeFailed"
	ReasonNetworkFailed     Reason = "NetworkFailed"
	ReasonHookFailed        Reason = "HookFailed"
	ReasonPrepareFailed     Reason = "PrepareFailed"
	ReasonProvisionFailed   Reason = "ProvisionFailed"
	ReasonReconcileFailed   Reason = "ReconcileFailed"
)

// Reasons for a failed run.
const (
	ReasonContainerFailed       Reason = "ContainerFailed"
	ReasonReadyDeadlineExceeded Reason = "ReadyDeadlineExceeded"
	ReasonRunFailed             Reason = "RunFailed"
	ReasonCrashLoop             Reason = "CrashLoop"
	ReasonRollbackTargetFailed  Reason = "RollbackTargetFailed"
)

// ReasonDependencyFailed is reported with UpdateFailed for a pod that is not launched because a dependency has failed.
const ReasonDependencyFailed Reason = "DependencyFailed"

// Reasons for a revision that was replaced without a failure.
const (
	ReasonRollbackRequested Reason = "RollbackRequested"
	ReasonSuperseded        Reason = "Superseded"
)

// ReasonUnknown is reported for a failure that was stored without a reason.
const ReasonUnknown Reason = "Unknown"

type reasonError struct {
	error
	reason Reason
}

func (e reasonError) Unwrap() error { return e.error }

// WithReason attaches reason to err without changing its text. It returns err unchanged if err is nil or already has
// a reason, so the code closest to the failure determines it.
func WithReason(err error, reason Reason) error {
	if err == nil || ReasonOf(err) != "" {
		return err
	}
	return reasonError{error: err, reason: reason}
}

// ReasonOf returns the reason that WithReason attached to err or to an error that it wraps, or "" if there is none.
func ReasonOf(err error) Reason {
	wrapped, _ := errors.AsType[reasonError](err)
	return wrapped.reason
}

// SetRetrying reports err, which failed the pod's last reconcile, as the pod's update state.
func (s *Status) SetRetrying(err error) {
	s.Update = UpdateRetrying
	s.Reason = cmp.Or(ReasonOf(err), ReasonReconcileFailed)
	s.Message = err.Error()
}
