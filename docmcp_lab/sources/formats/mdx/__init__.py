"""MDX to Markdown: the prose, code and labels inside components, without imports and tags."""

from docmcp_lab.sources.formats.mdx.converter import convert_mdx

__all__ = ["convert_mdx"]
