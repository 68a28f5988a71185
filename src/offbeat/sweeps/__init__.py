"""Many runs at once: seeds, sweeps and tuning, in local processes or on Ray."""
