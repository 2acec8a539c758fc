"""The search for a smaller program. It knows nothing of TVM, processes or the terminal."""
