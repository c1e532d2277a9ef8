"""Sources of labels: mining the pages, generation by an LLM, and manual grading in a notebook panel."""
