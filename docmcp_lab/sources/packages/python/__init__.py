"""`pkg:NAME`: the API reference of an installed Python package, parsed without running its code."""
