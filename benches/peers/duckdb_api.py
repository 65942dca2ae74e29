"""DuckDB cannot follow next links, so Python saves the pages and DuckDB loads them: `duckdb_api.py URL DESTINATION`."""

import json
import sys
from pathlib import Path
from urllib.request import urlopen

from duckdb_jobs import connect

base_url, destination = sys.argv[1:]
url = f"{base_url}/items"
page_count = 0
while url:
    with urlopen(url) as response:
        page = response.read()
    page_count += 1
    Path(f"page-{page_count}.json").write_bytes(page)
    # Only the link is parsed here, so that DuckDB alone parses the records.
    url = json.loads(b"{" + page[page.rindex(b'"next":') :])["next"]

connection = connect(destination=destination)
connection.sql("CREATE TABLE destination.items AS SELECT unnest(data, recursive := true) FROM read_json('page-*.json')")
