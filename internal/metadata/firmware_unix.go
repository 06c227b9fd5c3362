//go:build !windows

package metadata

import (
	"os"
	"strings"
)

// ReadFirmware reads the SMBIOS values from sysfs.
func ReadFirmware() Firmware {
	return Firmware{Product: readDMIField("product_name"), UUID: strings.ToLower(readDMIField("product_uuid"))}
}

func readDMIField(name string) string {
	data, _ := os.ReadFile("/sys/class/dmi/id/" + name) // many machines have no DMI table
	return strings.TrimSpace(string(data))
}
