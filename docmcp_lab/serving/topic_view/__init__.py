"""A page as an MCP Apps view."""
