"""Triages a folder of findings into a short list of distinct bugs."""
