"""The built-in stages. Each module defines the stage of its own name."""
