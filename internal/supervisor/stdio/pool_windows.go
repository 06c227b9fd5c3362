package stdio

type platformPool struct{}

// NewPool returns a Pool.
func NewPool() *Pool { return newPool(platformPool{}) }
