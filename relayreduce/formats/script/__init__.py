"""Holds a Python script as the program, for a failure in which no module of TVM's can be taken."""
