"""DITA, as XML maps and as published AST JSON."""
