package pod

import "strconv"

// MillicoresPerCore converts between the CPU unit of Resources and that of FieldHostCPUs.
const MillicoresPerCore = 1000

// Lookup returns the value of field. If divisor is not zero, field is a capacity of the host, and the result is divided
// by it and rounded up. A divisor has the units of Resources: millicores or bytes.
func (v DownwardAPIValues) Lookup(field FieldRef, divisor int64) (string, bool) {
	value, ok := v[field]
	if !ok || divisor <= 0 {
		return value, ok
	}
	amount, err := strconv.ParseInt(value, 10, 64)
	if err != nil {
		return "", false
	}
	if field == FieldHostCPUs {
		amount *= MillicoresPerCore
	}
	return strconv.FormatInt((amount+divisor-1)/divisor, 10), true
}
