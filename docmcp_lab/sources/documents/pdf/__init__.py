"""PDF to Markdown: text lines, then running headers, headings and blocks."""
