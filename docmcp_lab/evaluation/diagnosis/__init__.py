"""Inspecting searches: why a query failed, two pipelines side by side, and a table of many searches."""
