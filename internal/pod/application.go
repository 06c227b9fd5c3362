package pod

import "time"

// Membership identifies a pod as one service or workload of an application.
type Membership struct {
	// Application is the NAME in the key berth-app-NAME.
	Application Name `json:"application"`
	// Member is the name of the Compose service or the Kubernetes workload.
	Member string `json:"member"`
	// Networks are the Compose networks that the pod joins. Pods of one application that share none cannot reach each other.
	// It is empty for a Kubernetes workload and for a service on the host's network.
	Networks []NetworkAttachment `json:"networks,omitempty"`
}

// FormatMemberName returns the name of the pod that runs member in application.
func FormatMemberName(application Name, member string) Name { return application + "-" + Name(member) }

// NetworkAttachment is a pod's membership in one network of its application.
type NetworkAttachment struct {
	Name string `json:"name"`
	// Hostnames resolve to the pod from the other pods on the network: the service's name, container_name and aliases.
	Hostnames []string `json:"hostnames"`
	// Internal is set if the network provides no access beyond the application.
	Internal bool `json:"internal,omitempty"`
}

// Service is a Kubernetes Service that selects the pod. Its name resolves in every pod of the VM.
type Service struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	// Ports is empty for a headless Service, which reaches every port unchanged.
	Ports []ServicePort `json:"ports,omitempty"`
}

// ServicePort maps a port of a Service to a port of its pod.
type ServicePort struct {
	Protocol   Protocol `json:"protocol"`
	Port       uint16   `json:"port"`
	TargetPort uint16   `json:"targetPort"`
}

// Dependency is a pod that must be available, and not being updated, before another one launches.
type Dependency struct {
	// Pod is the full name of the pod.
	Pod       Name                `json:"pod"`
	Condition DependencyCondition `json:"condition,omitempty"`
	// Optional ignores a dependency that is not declared or has failed.
	Optional bool `json:"optional,omitempty"`
}

// DependencyCondition is the state that a Dependency waits for.
type DependencyCondition string

// DependencyReady waits until a service is ready or a job has succeeded. DependencyStarted waits until the pod's main
// containers have started, and DependencySucceeded until they have exited with code 0.
const (
	DependencyReady     DependencyCondition = ""
	DependencyStarted   DependencyCondition = "started"
	DependencySucceeded DependencyCondition = "succeeded"
)

// Schedule holds the settings of a CronJob.
type Schedule struct {
	// Cron is an expression with five fields, or a macro such as "@daily".
	Cron string `json:"cron"`
	// TimeZone is an IANA name. Empty means the VM's zone.
	TimeZone    string            `json:"timeZone,omitempty"`
	Concurrency ConcurrencyPolicy `json:"concurrency,omitempty"`
	// StartingDeadline is how late a run may start. Nil means no limit.
	StartingDeadline *time.Duration `json:"startingDeadline,omitempty"`
	Suspend          bool           `json:"suspend,omitempty"`
	// SuccessfulHistoryLimit and FailedHistoryLimit are the numbers of finished runs to keep.
	SuccessfulHistoryLimit int `json:"successfulHistory"`
	FailedHistoryLimit     int `json:"failedHistory"`
}

// ConcurrencyPolicy selects what happens when a scheduled run is due while an earlier one is running.
type ConcurrencyPolicy string

// The concurrency policies.
const (
	ConcurrencyAllow   ConcurrencyPolicy = ""
	ConcurrencyForbid  ConcurrencyPolicy = "Forbid"
	ConcurrencyReplace ConcurrencyPolicy = "Replace"
)
