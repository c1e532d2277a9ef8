"""Which text of the ranked pages a reply shows, and how it is laid out."""
