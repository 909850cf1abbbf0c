"""Dynamic Resource Allocation: slices, classes and claims."""
