"""Values in Arrow arrays: their forms, and the checks that make them arrive exactly."""
