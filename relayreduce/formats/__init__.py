"""Recognises, repairs, reads and writes each program format, and describes the format's operators."""
