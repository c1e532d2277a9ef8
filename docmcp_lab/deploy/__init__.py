"""Export and its check, container files and client configuration."""
