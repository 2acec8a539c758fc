"""Searches for a smaller program that still fails. This package knows nothing of TVM, processes or the terminal."""
