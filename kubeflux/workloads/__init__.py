"""The kinds of workload, each read into one model of a gang."""
