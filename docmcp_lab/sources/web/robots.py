"""robots.txt, as RFC 9309 defines it."""

import re

from protego import Protego

from docmcp_lab.sources.web.client import USER_AGENT

_OWN_GROUP = re.compile(
    rf"^[ \t]*user-agent[ \t]*:[ \t]*{USER_AGENT}(?![\w-]).*", re.IGNORECASE | re.MULTILINE
)


class RobotsRules:
    """The rules of the group that names our whole product token, or else those of `*`."""

    def __init__(self, text: str) -> None:
        text, own_group_count = _OWN_GROUP.subn(f"User-agent: {USER_AGENT}", "\n".join(text.splitlines()))
        # Protego also matches a prefix, so `User-agent: DOC` would apply to docmcp-lab.
        self._agent = USER_AGENT if own_group_count else "*"
        self._parser = Protego.parse(text)
        self.crawl_delay = self._parser.crawl_delay(self._agent) or 0
        self.sitemaps = list(self._parser.sitemaps)

    def can_fetch(self, url: str) -> bool:
        return self._parser.can_fetch(url, self._agent)
