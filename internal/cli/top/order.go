package top

import (
	"cmp"
	"errors"
	"slices"
)

// sortOrder is the value of --sort. It implements pflag.Value.
type sortOrder string

const (
	orderCPU    sortOrder = "cpu"
	orderMemory sortOrder = "memory"
	orderName   sortOrder = "name"
)

func listSortOrders() []string {
	return []string{string(orderCPU), string(orderMemory), string(orderName)}
}

func (o *sortOrder) String() string { return string(*o) }

func (*sortOrder) Type() string { return "string" }

func (o *sortOrder) Set(text string) error {
	if !slices.Contains(listSortOrders(), text) {
		return errors.New("expected cpu, memory or name")
	}
	*o = sortOrder(text)
	return nil
}

// sortRows sorts rows, which must be in name order. The largest figure comes first.
func (o *sortOrder) sortRows(rows []row) {
	slices.SortStableFunc(rows, func(a, b row) int {
		switch *o {
		case orderCPU:
			return cmp.Compare(b.container.CPUCores, a.container.CPUCores)
		case orderMemory:
			return cmp.Compare(b.container.MemoryBytes, a.container.MemoryBytes)
		default:
			return 0
		}
	})
}
