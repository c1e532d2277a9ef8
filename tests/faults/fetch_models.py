"""Prints, as JSON, where each model named in the arguments was found, or why it was not."""

import json
import sys

from docmcp_lab.core.errors import ModelError
from docmcp_lab.retrieval.models import hub

hub.TIMEOUT_SECONDS = 2
outcomes = []
for name in sys.argv[1:]:
    try:
        outcomes.append((hub.download_model(name) / "model.safetensors").read_text())
    except ModelError as error:
        outcomes.append(str(error))
print(json.dumps(outcomes))
