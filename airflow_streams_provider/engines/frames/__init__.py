"""Sources whose rows are Arrow batches from the start: frames, transforms and federated queries."""
