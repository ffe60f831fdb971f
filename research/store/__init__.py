"""The workdir: records, checkpoints, weights and predictors, and the members that they make."""
