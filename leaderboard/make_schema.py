"""Write schema.json from the model that validates entries: python leaderboard/make_schema.py"""

import json
from pathlib import Path

from delensbench.leaderboard.entries import Entry

Path(__file__).with_name("schema.json").write_text(json.dumps(Entry.model_json_schema(), indent=1) + "\n")
