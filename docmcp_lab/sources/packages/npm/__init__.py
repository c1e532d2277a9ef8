"""`npm:NAME`: the documentation and type declarations of an installed npm package."""
