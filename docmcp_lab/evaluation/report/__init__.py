"""The result of a comparison as tables, text, HTML, plots and files."""
