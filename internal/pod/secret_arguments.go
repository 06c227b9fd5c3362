package pod

import "slices"

// SubstituteSecrets returns a copy of arguments in which each key of SecretArguments is replaced by the value of its secret.
// An argument whose secret is missing is unchanged. lookupSecret may be nil.
func (c *Container) SubstituteSecrets(arguments []string, lookupSecret SecretLookup) []string {
	substituted := slices.Clone(arguments)
	for i, argument := range arguments {
		if reference, isSecret := c.SecretArguments[argument]; isSecret && lookupSecret != nil {
			if value, ok := lookupSecret(reference)[reference.Key]; ok {
				substituted[i] = value
			}
		}
	}
	return substituted
}

// ResolveHandler returns handler, which may be nil, with SubstituteSecrets applied to its command.
func (c *Container) ResolveHandler(handler *Action, lookupSecret SecretLookup) *Action {
	if handler == nil {
		return nil
	}
	resolved := *handler
	resolved.Exec = c.SubstituteSecrets(handler.Exec, lookupSecret)
	return &resolved
}
