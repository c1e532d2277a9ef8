"""The package's version and the versions of what it stores."""

__version__ = "0.2.0"

# Pages and sets. A change needs a migration, because the store is the only source of truth.
STORE_FORMAT = 1
# Everything derived from pages. A change only causes a rebuild.
INDEX_FORMAT = 3
# A pipeline as JSON, in a lab, a saved report or an export.
PIPELINE_FORMAT = 1
# A line of a query set. One that states no format has format 1.
QUERIES_FORMAT = 1
# A saved report.
REPORT_FORMAT = 2
