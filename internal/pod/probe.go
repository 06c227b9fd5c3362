package pod

// ExpandProbe returns probe, which may be nil, with $(VAR) expanded in its command. As in Kubernetes, a variable has its literal
// value from the manifest, and one that comes from a secret or a field is empty. The command therefore never contains a secret.
func (c *Container) ExpandProbe(probe *Probe) *Probe {
	if probe == nil || len(probe.Action.Exec) == 0 || !c.ExpandVariables {
		return probe
	}
	literals := Container{Command: probe.Action.Exec, ExpandVariables: true}
	for _, variable := range c.Env {
		// The name of an entry that imports a whole secret is only a prefix.
		if variable.Secret == nil || variable.Secret.Key != "" {
			literals.Env = append(literals.Env, EnvVar{Name: variable.Name, Value: variable.Value, NoExpand: true})
		}
	}
	expanded := *probe
	expanded.Action.Exec = literals.Resolve(nil, nil).Command
	return &expanded
}
