"""One file for each algorithm: hyperparameters, state, losses and update."""
