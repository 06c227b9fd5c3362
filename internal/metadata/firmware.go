package metadata

// Firmware holds SMBIOS values, which identify the machine without network access. A field that cannot be read is empty.
type Firmware struct {
	Product string
	// UUID is lowercase, and differs between two VMs that boot from the same disk. On Linux only root can read it.
	UUID string
}

// IsComputeEngine reports whether the machine is a Compute Engine VM.
func (f Firmware) IsComputeEngine() bool {
	return f.Product == "Google Compute Engine" || f.Product == "Google"
}
