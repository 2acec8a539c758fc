"""Finds a TVMScript module in a file, vets it and parses it, for both the Relax and the TIR format."""
