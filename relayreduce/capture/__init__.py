"""Runs a bug reporter's script once, and turns the TVM calls that it makes into a reduction job."""
