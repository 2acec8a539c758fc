"""Lists all that keeps TVM from running a whole model, and rewrites the model so that it runs."""
