"""Many runs at once: seeds, hyperparameter sweeps and `tune`, in local processes or on Ray."""
