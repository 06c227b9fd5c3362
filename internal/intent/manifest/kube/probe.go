package kube

import (
	"cmp"
	"net/netip"
	"time"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// The Kubernetes defaults of a probe.
const (
	defaultProbePeriod      = 10 * time.Second
	defaultProbeTimeout     = time.Second
	defaultSuccessThreshold = 1
	defaultFailureThreshold = 3
)

var (
	headerNamePattern  = yamlnode.NewPattern("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")
	headerValuePattern = yamlnode.NewPattern(`^[^\x00-\x08\x0a-\x1f\x7f]*$`)
)

func parseProbesAndLifecycle(object yamlnode.Object, container *pod.Container, ports namedPorts) {
	if container.Role == pod.RoleInit {
		for _, key := range []string{"startupProbe", "readinessProbe", "livenessProbe", "lifecycle"} {
			if field := object.Get(key); !field.IsEmpty() {
				field.Errorf("an init container can have this only as a sidecar, with restartPolicy: Always")
			}
		}
		return
	}
	container.StartupProbe = parseProbe(object.Get("startupProbe"), ports, false)
	container.ReadinessProbe = parseProbe(object.Get("readinessProbe"), ports, true)
	container.LivenessProbe = parseProbe(object.Get("livenessProbe"), ports, false)

	lifecycle := object.Get("lifecycle").Object(lifecycleSchema)
	container.PostStart = parseHandler(lifecycle.Get("postStart"), ports)
	container.PreStop = parseHandler(lifecycle.Get("preStop"), ports)
	container.StopSignal = podfield.ParseSignal(lifecycle.Get("stopSignal"))
}

func parseProbe(value yamlnode.Value, ports namedPorts, isReadiness bool) *pod.Probe {
	if value.IsEmpty() {
		return nil
	}
	object := value.Object(probeSchema)
	actionKey, action := object.GetOneOf("exec", "httpGet", "tcpSocket", "grpc")
	probe := &pod.Probe{
		Action:           parseAction(actionKey, action, ports),
		InitialDelay:     object.Get("initialDelaySeconds").Seconds(),
		Period:           cmp.Or(object.Get("periodSeconds").Seconds(), defaultProbePeriod),
		Timeout:          cmp.Or(object.Get("timeoutSeconds").Seconds(), defaultProbeTimeout),
		SuccessThreshold: cmp.Or(object.Get("successThreshold").NonNegativeInt(), defaultSuccessThreshold),
		FailureThreshold: cmp.Or(object.Get("failureThreshold").NonNegativeInt(), defaultFailureThreshold),
		StopGracePeriod:  parsePositiveSeconds(object.Get("terminationGracePeriodSeconds")),
	}
	if isReadiness && probe.StopGracePeriod > 0 {
		object.Get("terminationGracePeriodSeconds").Errorf("cannot be set in a readinessProbe, which stops no container")
	}
	if !isReadiness && probe.SuccessThreshold != 1 {
		object.Get("successThreshold").Errorf("must be 1, except in a readinessProbe")
	}
	return probe
}

// parseHandler returns nil for a handler that is missing or sleeps for zero seconds.
func parseHandler(value yamlnode.Value, ports namedPorts) *pod.Action {
	if value.IsEmpty() {
		return nil
	}
	actionKey, actionValue := value.Object(handlerSchema).GetOneOf("exec", "httpGet", "sleep")
	action := parseAction(actionKey, actionValue, ports)
	if actionKey == "sleep" && action.Sleep == 0 {
		return nil
	}
	return &action
}

func parseAction(actionKey string, value yamlnode.Value, ports namedPorts) pod.Action {
	switch actionKey {
	case "exec":
		commandField := value.Object(execSchema).Get("command")
		command := commandField.TextList()
		if command == nil {
			commandField.Errorf("is required")
		}
		return pod.Action{Exec: command}
	case "httpGet":
		return pod.Action{HTTP: parseHTTPGet(value.Object(httpGetSchema), ports)}
	case "tcpSocket":
		object := value.Object(tcpSocketSchema)
		return pod.Action{TCP: &pod.TCPAction{Host: parseTargetHost(object.Get("host")), Port: ports.resolvePort(object.Get("port"))}}
	case "grpc":
		object := value.Object(grpcSchema)
		object.Get("mode").SupportedEnum("use a tcpSocket or an exec probe", []string{"Plaintext"}, "TLS")
		return pod.Action{GRPC: &pod.GRPCAction{Port: ports.resolvePort(object.Get("port")), Service: object.Get("service").Text()}}
	case "sleep":
		return pod.Action{Sleep: value.Object(sleepSchema).Get("seconds").Required().Seconds()}
	}
	return pod.Action{}
}

func parseHTTPGet(object yamlnode.Object, ports namedPorts) *pod.HTTPAction {
	object.Get("protocol").SupportedEnum("probes use HTTP/1.1", []string{"HTTP1"}, "HTTP2")
	return &pod.HTTPAction{
		TLS:     object.Get("scheme").Enum("HTTP", "HTTPS") == "HTTPS",
		Host:    parseTargetHost(object.Get("host")),
		Port:    ports.resolvePort(object.Get("port")),
		Path:    podfield.ParseRequestPath(object.Get("path"), "/"),
		Headers: object.Get("httpHeaders").ParseItems(parseHeader),
	}
}

func parseHeader(item yamlnode.Value) pod.Header {
	object := item.Object(nameValueSchema)
	header := pod.Header{
		Name:  object.Get("name").Required().Match(headerNamePattern, "a valid header name"),
		Value: object.Get("value").Text(),
	}
	if !headerValuePattern().MatchString(header.Value) {
		object.Get("value").Errorf("cannot contain a line break or another control character")
	}
	return header
}

// parseTargetHost returns a host name or an IP address, or "" for the address of the pod.
func parseTargetHost(value yamlnode.Value) string {
	if _, err := netip.ParseAddr(value.Text()); err == nil {
		return podfield.ParseIP(value)
	}
	return value.Match(podfield.HostPattern, "a host name or an IP address")
}
