"""Publishing a sync, watching sources for changes, status and audit."""
