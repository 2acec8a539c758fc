"""For each format: recognising and repairing its files, and what its operators mean."""
