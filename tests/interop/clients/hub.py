"""hub.py ACTION FILE: asks the hub at HF_ENDPOINT for a file, and prints what it learns as JSON."""

import json
import sys
from pathlib import Path

from huggingface_hub import file_exists, hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

REPOSITORY = "acme/model"


def download(name: str) -> dict[str, object]:
    file = Path(hf_hub_download(REPOSITORY, name, cache_dir="cache"))
    # The cache takes both names from the headers of the hub's redirect.
    return {"commit": file.parent.name, "blob": file.resolve().name}


def look_for(name: str) -> dict[str, object]:
    exists = file_exists(REPOSITORY, name)
    try:
        return download(name)
    except EntryNotFoundError as error:
        return {"exists": exists, "raised": type(error).__name__}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](sys.argv[2])))
