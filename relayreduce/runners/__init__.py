"""Builds and runs a side, with one of TVM's compilers, a model's own runtime or the user's test."""
