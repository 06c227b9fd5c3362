package fleetcmd

import (
	"errors"
	"strconv"
	"strings"
)

// intOrPercent is a pflag.Value for a number of nodes or a percentage of all nodes.
type intOrPercent struct {
	value     int
	isPercent bool
}

func (v *intOrPercent) Type() string { return "N" }

func (v *intOrPercent) String() string {
	if v.isPercent {
		return strconv.Itoa(v.value) + "%"
	}
	return strconv.Itoa(v.value)
}

func (v *intOrPercent) Set(text string) error {
	digits, isPercent := strings.CutSuffix(text, "%")
	value, err := strconv.Atoi(digits)
	if err != nil || value < 1 || (isPercent && value > 100) {
		return errors.New("expected a positive integer, or a percentage from 1% to 100%")
	}
	*v = intOrPercent{value: value, isPercent: isPercent}
	return nil
}

// resolveCount returns the number of nodes out of total. A percentage is rounded down, to a minimum of 1.
func (v *intOrPercent) resolveCount(total int) int {
	if v.isPercent {
		return max(1, total*v.value/100)
	}
	return v.value
}
