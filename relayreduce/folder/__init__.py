"""All that is stored for the user: output folders, journals, and those of earlier releases."""
