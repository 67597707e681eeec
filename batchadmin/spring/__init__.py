"""Job repositories that real Spring Batch owns. They have the six tables and nothing else."""
