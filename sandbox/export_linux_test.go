package sandbox

import "context"

// NewWithABI is New with the Landlock ABI limited to abi.
func NewWithABI(ctx context.Context, options Options, abi int) *Sandbox {
	s := &Sandbox{options: options, report: Report{Tier: TierNone}}
	s.selectTierWithABI(ctx, abi)
	return s
}
