"""What Relax and TIR share: finding a TVMScript module in a file, vetting it and parsing it."""
