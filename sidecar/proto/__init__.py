"""The public gRPC protocols. `make proto` generates the modules from the .proto files."""
