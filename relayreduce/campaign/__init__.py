"""Many findings in, a short list of bugs out."""
