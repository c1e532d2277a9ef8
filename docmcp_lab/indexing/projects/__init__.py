"""`docmcp init`: the sets for a project's own documentation and for its dependencies."""
