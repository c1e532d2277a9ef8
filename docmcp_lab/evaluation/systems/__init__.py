"""Systems other than pipelines that a comparison can score: MCP servers, grep and TREC runs."""
