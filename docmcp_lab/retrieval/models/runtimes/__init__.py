"""The runtimes that execute models, and the compiler for the CPU runtimes."""
