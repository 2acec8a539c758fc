"""Manages everything stored for the user: output folders, journals, and the data of earlier releases."""
