package tools

import "context"

// runAndReportLimits runs input. A command's result gets one more block if the session has reached a
// limit during the call, or before it and without a report, as a background job can.
func (s *Set) runAndReportLimits(ctx context.Context, input Input, call Call) (Result, error) {
	reportedCount := s.reportedViolationCount.Load()
	result, err := input.run(ctx, s, call)
	switch input.(type) {
	case Bash, *Bash, Shell, *Shell:
	default:
		return result, err
	}
	if s.limitGroup == nil || err != nil && ctx.Err() != nil {
		return result, err
	}
	if violation, count := s.limitGroup.LastViolation(); int64(count) > reportedCount {
		s.reportedViolationCount.Store(int64(count))
		if err != nil {
			result, err = NewFailure(err.Error()), nil
		}
		result.Content = append(result.Content, Block{Text: violation.Error()})
	}
	return result, err
}

// admitWrite returns an error if growing the file at resolvedPath by growth bytes would exceed a disk limit.
func (f confinedFS) admitWrite(resolvedPath string, growth int64) error {
	if f.limitGroup == nil {
		return nil
	}
	return f.limitGroup.AdmitWrite(resolvedPath, growth)
}
