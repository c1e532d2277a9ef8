"""The MCP server, export and client set-up."""
