"""The lists of pages that a site publishes: sitemaps and llms.txt."""
