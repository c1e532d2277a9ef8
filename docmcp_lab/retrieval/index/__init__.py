"""Snapshots of a lab's pages and the indexes derived from them."""
