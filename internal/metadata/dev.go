package metadata

import "os"

// DevEnv is the environment variable that `berth dev` sets to tell its agent that the metadata server is an emulator.
const DevEnv = "BERTH_DEV"

// DevSecretsEnv has the path of the file from which the agent of `berth dev` reads secrets. It may be empty.
const DevSecretsEnv = "BERTH_DEV_SECRETS"

// DevSecretVersionsEnv has the directory in which `berth dev` keeps the secrets of Compose projects for its agent.
const DevSecretVersionsEnv = "BERTH_DEV_SECRET_VERSIONS"

// IsComputeEngine reports whether this machine has a metadata server, other than that of `berth dev`. If not, Berth must
// not dial a Google address by default.
func (c *Client) IsComputeEngine() bool { return c.IsAvailable() && os.Getenv(DevEnv) == "" }
