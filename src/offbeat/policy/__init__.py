"""The deployable policy and its file. Needs only NumPy and safetensors."""
