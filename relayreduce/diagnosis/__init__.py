"""Explains why a program fails: what the culprit pass did, where the error starts and grows, and the verdict."""
