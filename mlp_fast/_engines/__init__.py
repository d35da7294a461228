"""The two ways to run a program: driven from Python, or in native calls of up to a whole epoch."""
