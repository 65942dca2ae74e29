"""dlt's REST API source, loading by COPY: `dlt_api.py URL DESTINATION`."""

import sys

import dlt
from dlt.sources.rest_api import rest_api_source

url, destination = sys.argv[1:]
source = rest_api_source(
    {
        "client": {"base_url": url, "paginator": {"type": "json_link", "next_url_path": "next"}},
        "resources": [{"name": "items", "endpoint": {"path": "items", "data_selector": "data"}}],
    }
)
pipeline = dlt.pipeline("api", destination=dlt.destinations.postgres(destination), dataset_name="public")
pipeline.run(source, write_disposition="append", loader_file_format="csv")
